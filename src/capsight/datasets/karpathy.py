"""Karpathy's dataset_coco.json, dataset_flickr8k.json and dataset_flickr30k.json."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from capsight.datasets.entries import Entry, Request, Source, matching
from capsight.datasets.splits import split_named
from capsight.errors import CapsightError
from capsight.io.text import read_head, read_json

_SIGNS = re.compile(r'\s*\{(?=.*"images").*"sentences"', re.DOTALL)


class _Sentence(TypedDict):
    raw: str | None


class _Image(TypedDict):
    filename: str
    filepath: NotRequired[str]
    split: NotRequired[str]
    cocoid: NotRequired[int]
    sentences: list[_Sentence]


class _Dataset(TypedDict):
    images: list[_Image]


def read(request: Request, files: list[Path]) -> Source | None:
    files = [file for file in matching(files, "*.json") if _SIGNS.match(read_head(file))]
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise CapsightError(
            f"{request.path} has several Karpathy files: {names}. Give one as DATA."
        )
    return Source(f"Karpathy ({files[0].name})", _entries(files[0], request)) if files else None


def _entries(file: Path, request: Request) -> Iterator[Entry]:
    for image in read_json(file, _Dataset, "Karpathy JSON")["images"]:
        name = "/".join(filter(None, [image.get("filepath"), image["filename"]]))
        split = split_named(image.get("split", ""))
        for sentence in image["sentences"]:
            yield Entry(name, sentence["raw"] or "", request.root, split, image.get("cocoid"))
