"""Rebuilds the built-in captioner. A stopped build goes on where it stopped.

usage: python recipes/captioner/build.py COCO_FOLDER WORK_FOLDER
"""

import logging
import re
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from calibration import calibrated
from scenes import HERE, keywords, scenes

from capsight.captioning.architecture import Architecture
from capsight.captioning.models.network import Network
from capsight.captioning.models.text import TextModel
from capsight.captioning.retrieval import Projection
from capsight.captioning.search import SearchOptions
from capsight.captioning.vocabulary import Subwords
from capsight.captioning.zero_shot import GroundingSettings, TextConfig
from capsight.datasets import Request, read_dataset, recognise
from capsight.datasets.encoded import EncodedSplit
from capsight.runtime.model_folder import QUICK, ModelFolder
from capsight.training.captioners.text.indexing import build_datastore, embed_scenes, hint_table
from capsight.training.captioners.text.task import TextTask
from capsight.training.loop import train
from capsight.training.run import Run, Settings
from capsight.training.task import Recipe
from capsight.vision.embeddings import principal_axes, quantised, unit
from capsight.vision.patches import patch_backbone
from capsight.vision.siglip_config import SIGLIP
from capsight.vision.texts import embed_words

RECIPE = Recipe(epochs=4, learning_rate=2.5e-3, weight_decay=0.05)
# Chosen on validation photos.
SEARCH = SearchOptions(beams=12, length_penalty=1, max_length=24, tidy=True)
GROUNDING = GroundingSettings()


def sentence(text):
    text = " ".join(re.sub(r"[^a-z0-9,'-]", " ", text.lower()).split()).replace(" ,", ",")
    return text.strip(" ,").capitalize() + "."


def corpus(coco):
    """Each scene's captions, and the places of the scenes that are no photos."""
    captions, not_photos = defaultdict(list), []
    for entry in recognise(Request(coco / "annotations/captions_without_photos.json")).entries:
        captions[entry.photo].append(entry.caption)
    groups = list(captions.values())
    for file in sorted((HERE / "scenes").glob("*.txt")):
        start, groups = len(groups), groups + scenes(file)
        not_photos += range(start, len(groups)) if file.stem == "not_photos" else []
    return [[sentence(text) for text in group] for group in groups], not_photos


def fit_projection(groups, photos, width):
    texts = embed_scenes(groups)
    means = texts.mean(0), embed_words(keywords()).mean(0), unit(photos.features[:][:, 0]).mean(0)
    return Projection(principal_axes(texts, width).astype(np.float16), *means)


def main(coco, work):
    backbone, sizes = patch_backbone(SIGLIP, 0), Architecture()
    photos = EncodedSplit.extract(read_dataset(Request(coco)).split("train"), backbone)
    groups, not_photos = corpus(coco)
    projection = fit_projection(groups, photos, sizes.embedding_width)
    vocabulary = Subwords.from_captions((text for group in groups for text in group), 4, most=8000)
    tokens = [[vocabulary.encode(text) for text in group] for group in groups]
    vectors = quantised(projection.words(embed_words(keywords())))
    datastore = build_datastore(
        groups, tokens, vocabulary, keywords(), vectors, projection, not_photos
    )
    hints = hint_table(tokens, vocabulary, datastore)
    sizes = Architecture(hinted_words=len(hints["hint_words"]) - 1)
    config = TextConfig(
        architecture=sizes,
        backbone=SIGLIP,
        preprocessing=backbone.preprocessing,
        search=SEARCH,
        grounding=GROUNDING,
    )
    torch.manual_seed(0)
    model = TextModel(config, Network(sizes, len(vocabulary)), vocabulary, datastore)
    model.network.load_state_dict(hints, strict=False)
    train(TextTask(model, tokens), RECIPE, Run(work, True, Settings, {"preset": "text"}))

    model = calibrated(replace(TextModel.load(ModelFolder(work)), config=config), photos)
    model.network.half()
    model.save(ModelFolder(QUICK))


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("capsight").setLevel(logging.INFO)
    main(*map(Path, sys.argv[1:]))
