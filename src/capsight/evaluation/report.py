"""An evaluation as one self-contained HTML page, the worst captions first."""

import base64
from io import BytesIO
from pathlib import Path

from jinja2 import Environment, PackageLoader

from capsight.evaluation.captions import Evaluation
from capsight.io.atomic import replacing
from capsight.io.images import open_photo

THUMBNAIL = 224


def write_report(evaluation: Evaluation, path: Path) -> None:
    ciders = evaluation.scores.photo_ciders()
    rows = (
        (evaluation.records[i], evaluation.descriptions[i], ciders[i])
        for i in ciders.argsort(kind="stable")
    )
    pages = Environment(loader=PackageLoader("capsight.evaluation", "."), autoescape=True)
    page = pages.get_template("report.html").stream(
        summary=evaluation.summary(), rows=rows, thumbnail=_thumbnail
    )
    with replacing(path) as draft:
        page.dump(str(draft), "utf-8", errors="replace")


def _thumbnail(photo: Path) -> str:
    image = open_photo(photo, at_least=THUMBNAIL)
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(jpeg := BytesIO(), "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
