"""How often a float32 export gives torch's caption, on the full-size photos of `coco/val`.

usage: python benchmarks/export_agreement.py [MODEL]
"""

import sys
import tempfile

from timing import full_size_photos, measured

import capsight

model, photos = next(iter(sys.argv[1:]), "quick"), full_size_photos()
with tempfile.TemporaryDirectory() as out:
    measured("export", "--out", out, "--model", model)
    exported = capsight.load(out).caption(photos)
pairs = zip(exported, capsight.load(model, speed="exact").caption(photos), strict=True)
print(
    f"the same caption on {sum(a.caption == b.caption for a, b in pairs)} of {len(photos)} photos"
)
