"""Scores a file of any system's captions against a data set's references."""

import logging
from collections import defaultdict
from pathlib import Path, PurePath

from pydantic import BaseModel, TypeAdapter, ValidationError

from capsight.datasets import Request, recognise
from capsight.errors import CapsightError
from capsight.io.text import first_problem, read_text
from capsight.metrics.scores import Scorer, Scores

log = logging.getLogger(__name__)


class _Result(BaseModel):
    image_id: int | str | None = None
    path: str | None = None
    file_name: str | None = None
    caption: str | None = None

    @property
    def name(self) -> str:
        return self.path or self.file_name or str(self.image_id)


def score_results(results: Path, references: Request) -> Scores:
    """Matches by image id, or else by the longest end of the path. No photo is opened."""
    captions_of: dict[str, list[str]] = defaultdict(list)
    photo_of: dict[str, str] = {}
    for entry in recognise(references).entries:
        if entry.caption.strip():
            captions_of[entry.photo].append(entry.caption)
            photo_of.setdefault(PurePath(entry.photo).name, entry.photo)
            photo_of[entry.photo] = entry.photo
            if entry.image_id is not None:
                photo_of[str(entry.image_id)] = entry.photo

    matched: dict[str, str] = {}
    for result in _read_results(results):
        parts = PurePath(result.name).parts
        keys = [str(result.image_id), *("/".join(parts[start:]) for start in range(len(parts)))]
        photo = next((photo_of[key] for key in keys if key in photo_of), None)
        if photo in matched:
            raise CapsightError(f"{results} has two captions for {photo}. Keep one a photo.")
        if result.caption is None:
            references.skipped["result without a caption"].append(result.name)
        elif photo is None:
            references.skipped["result without references"].append(result.name)
        else:
            matched[photo] = result.caption
    references.skipped.warn()
    if not matched:
        raise CapsightError(f"No caption of {results} has references in {references.path}.")
    if len(matched) == 1:
        log.warning("CIDEr weighs words across photos, so one photo alone scores 0.")
    return Scorer([captions_of[photo] for photo in matched])(list(matched.values()))


def _read_results(path: Path) -> list[_Result]:
    text = read_text(path).strip()
    try:
        if text.startswith("["):
            return TypeAdapter(list[_Result]).validate_json(text)
        return [_Result.model_validate_json(line) for line in text.split("\n") if line.strip()]
    except ValidationError as error:
        raise CapsightError(
            f"{path}: neither COCO results nor `caption --format jsonl`: {first_problem(error)}"
        ) from error
