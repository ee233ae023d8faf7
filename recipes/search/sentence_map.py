"""Fits the map from the sentence encoder's embeddings to SigLIP 2's, on English texts alone.

usage: python recipes/search/sentence_map.py COCO_CAPTIONS_JSON
"""

import json
import random
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

from capsight.archive.search.query_encoder import MAP
from capsight.captioning.checked.model import CheckedModel
from capsight.runtime.model_folder import CHECKED, ModelFolder
from capsight.vision.dual_encoder import TextEncoder
from capsight.vision.sentence_encoder import SentenceEncoder

CAPTIONS, THINGS, RIDGE = 4000, 3000, 0.3


def main(file):
    notes = json.loads(file.read_text())["annotations"]
    captions = list({note["image_id"]: note["caption"].strip(" .\n") for note in notes}.values())
    captions = random.Random(0).sample(captions, CAPTIONS)
    # Single names too, since most queries are short and many are of nothing that COCO has.
    lexicon = CheckedModel.load(ModelFolder(CHECKED)).lexicon
    x = np.array(list(map(SentenceEncoder(), captions + lexicon.tables.names[:THINGS])))
    y = np.concatenate([TextEncoder()(captions), lexicon.things[:THINGS]])
    centred = x - x.mean(0)
    weight = np.linalg.solve(centred.T @ centred + RIDGE * np.eye(x.shape[1]), centred.T @ y)
    layer = {"weight": weight, "bias": y.mean(0) - x.mean(0) @ weight}
    MAP.write_bytes(safetensors.numpy.save({k: v.astype("f2", "C") for k, v in layer.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
