"""WebDataset tars: `key.jpg` with `key.txt`, or with a `key.json` that has a caption."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from capsight.datasets.entries import Entry, Request, Source
from capsight.datasets.splits import split_named
from capsight.datasets.unpacking import unpacked
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name

LARGEST_MEMBER = 500_000_000


def read(request: Request) -> Source | None:
    tars = [*request.files("*.tar"), *request.files("*.tar.gz")]
    entries = (entry for tar in tars for entry in _entries(tar, request))
    return Source(f"WebDataset ({len(tars)} tars)", entries) if tars else None


def _entries(tar: Path, request: Request) -> Iterator[Entry]:
    photos: dict[str, Path] = {}
    texts: dict[str, dict[str, list[str]]] = defaultdict(dict)
    try:
        with tarfile.open(tar, "r|*") as members:
            for member in members:
                folder, _, name = member.name.rpartition("/")
                stem, _, kind = name.partition(".")
                key, kind = f"{folder}/{stem}".lstrip("/"), kind.lower().rpartition(".")[2]
                if not (member.isfile() and stem and (file := members.extractfile(member))):
                    continue
                if member.size > LARGEST_MEMBER:
                    request.skipped["larger than 500 MB"].append(f"{tar.name}:{member.name}")
                elif is_photo_name(name):
                    photos[key] = unpacked(file.read())
                elif kind in ("txt", "caption", "json"):
                    try:
                        texts[key][kind] = _captions(file.read().decode("utf-8-sig"), kind)
                    except (ValueError, AttributeError):
                        request.skipped["unreadable caption"].append(f"{tar.name}:{member.name}")
    except (tarfile.TarError, EOFError) as error:
        raise CapsightError(f"{tar} is truncated or damaged ({error}). Copy it again.") from error
    split = split_named(str(tar.relative_to(request.root)))
    for key, photo in photos.items():
        found = texts[key].get("txt") or texts[key].get("caption") or texts[key].get("json")
        if not found:
            request.skipped["photo without a caption"].append(f"{tar.name}:{key}")
        yield from (Entry(str(photo), text, request.root, split, key) for text in found or [])


def _captions(text: str, kind: str) -> list[str]:
    if kind != "json":
        return [line.strip() for line in text.split("\n") if line.strip()]
    content = json.loads(text)
    found = content.get("caption") or content.get("captions") or content.get("text") or []
    return list(map(str, found)) if isinstance(found, list) else [str(found)]
