"""WebDataset tars: `key.jpg` with `key.txt`, or with a `key.json` that has a caption."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from capsight.datasets.entries import Entry, Request, Source, matching
from capsight.datasets.splits import splits_of_files
from capsight.datasets.texts import captions_in_cell, captions_in_text
from capsight.datasets.unpacking import unpacked
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name

LARGEST_MEMBER = 500_000_000
_TEXT_KINDS = ("txt", "caption", "json")  # The first that a photo has is read.


@dataclass
class _Sample:
    """The members whose names agree up to the first dot."""

    photos: dict[str, Path] = field(default_factory=dict)
    captions: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # By stem and kind.

    def pairs(self, key: str) -> Iterator[tuple[str, Path, list[str]]]:
        """Each photo with the text of its own name, as dots may be part of that: `12.30.01.jpg`.

        If none has such a text, the dots part fields of one sample: `key.left.jpg`, `key.txt`.
        """
        own = {name: self._text_of([name, name.rpartition(".")[0]]) for name in self.photos}
        shared = [] if any(own.values()) else self._text_of([stem for stem, _ in self.captions])
        for name, photo in self.photos.items():
            yield key if shared else name.rpartition(".")[0], photo, own[name] or shared

    def _text_of(self, stems: list[str]) -> list[str]:
        texts = (self.captions.get((stem, kind)) for kind in _TEXT_KINDS for stem in stems)
        return next(filter(None, texts), [])


def read(request: Request, files: list[Path]) -> Source | None:
    tars = matching(files, "*.tar") + matching(files, "*.tar.gz") + matching(files, "*.tgz")
    return Source(f"WebDataset ({len(tars)} tars)", _entries(tars, request)) if tars else None


def _entries(tars: list[Path], request: Request) -> Iterator[Entry]:
    for tar, split in splits_of_files(tars, request.root).items():
        try:
            samples = _samples(tar, request)
        except (tarfile.TarError, EOFError) as error:
            message = f"{tar} is truncated or damaged ({error}). Copy it again."
            raise CapsightError(message) from error
        for key, sample in samples.items():
            for name, photo, captions in sample.pairs(key):
                if not captions:
                    request.skipped["photo without a caption"].append(f"{tar.name}:{name}")
                yield from (Entry(str(photo), text, request.root, split, name) for text in captions)


def _samples(tar: Path, request: Request) -> dict[str, _Sample]:
    """In the order of their photos."""
    samples: dict[str, _Sample] = defaultdict(_Sample)
    with_photos = {}
    with tarfile.open(tar, "r|*") as members:
        for member in members:
            path, place = member.name.lstrip("/"), f"{tar.name}:{member.name}"
            folder, slash, name = path.rpartition("/")
            key = folder + slash + name.partition(".")[0]
            stem, _, kind = path.rpartition(".")
            file = members.extractfile(member) if member.isfile() else None
            if not file or name.startswith("."):
                continue
            if member.size > LARGEST_MEMBER:
                request.skipped["larger than 500 MB"].append(place)
            elif is_photo_name(name):
                samples[key].photos[path] = unpacked(file.read())
                with_photos[key] = samples[key]
            elif (kind := kind.lower()) in _TEXT_KINDS:
                try:
                    text = file.read().decode("utf-8-sig")
                    samples[key].captions[stem, kind] = _captions(text, kind, request, place)
                except (ValueError, AttributeError):
                    request.skipped["unreadable caption"].append(place)
    return with_photos


def _captions(text: str, kind: str, request: Request, place: str) -> list[str]:
    if kind != "json":
        return captions_in_text(text, request.caption_per, place)
    fields = json.loads(text)
    cell = fields.get("caption") or fields.get("captions") or fields.get("text")
    return captions_in_cell(cell, place)
