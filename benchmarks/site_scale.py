"""`capsight site --check` on 10,000 pages, against 1,000.

usage: python benchmarks/site_scale.py [PAGES]
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from timing import measured

PROSE = "Some *words* about `code`, with [a link](../other/) and {{ site.title }} in them. " * 4


def markdown(number):
    section = f"## Part\n\n{PROSE}\n\n![Figure {number} of the guide](/images/{number}.png)\n\n"
    return f"---\ntitle: Page {number}\n---\n" + 4 * (section + "```sh\nmake\n```\n\n- a\n- b\n\n")


def html(number):
    section = f'<h2>Part</h2><p>{PROSE}</p><a href="/"><img src="{number}.png" alt="Home"></a>\n'
    return f"<!doctype html><meta charset=utf-8><title>Page {number}</title>\n{section * 8}"


def notebook(number):
    cell = {"cell_type": "markdown", "source": markdown(number).splitlines(keepends=True)}
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=1)


def make_site(folder, pages):
    kinds = [(".html", html), (".md", markdown), (".mdx", markdown), (".ipynb", notebook)]
    for number in range(pages):
        suffix, write = kinds[number % len(kinds)]
        (part := folder / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (part / f"{number}{suffix}").write_text(write(number))
    return folder


most = int(sys.argv[1]) if sys.argv[1:] else 10_000
with tempfile.TemporaryDirectory() as scratch:
    sites = {n: make_site(Path(scratch, str(n)), n) for n in (1, most // 10, most)}
    rounds = [[measured("site", site, "--check") for site in sites.values()] for _ in range(3)]
(t0, _), (t1, m1), (t10, m10) = (
    map(statistics.median, zip(*runs, strict=True)) for runs in zip(*rounds, strict=True)
)
print(
    f"{most // 10:,} to {most:,} pages: {t1:.1f} s to {t10:.1f} s ({t10 / t1:.1f}x; "
    f"{(t10 - t0) / (t1 - t0):.1f}x without the {t0:.1f} s that one page takes), "
    f"{m1:.0f} MB to {m10:.0f} MB"
)
