import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tqdm import tqdm
from typer import Argument, Exit, Option

from capsight.archive.record import Record, no_record, open_record
from capsight.cli import options
from capsight.errors import CapsightError
from capsight.io.atomic import refuse_existing
from capsight.io.output import Output
from capsight.io.rows import Format, Row, RowFormat
from capsight.progress import progress_bar

if TYPE_CHECKING:
    from capsight.site.discovery import Site
    from capsight.site.drafting import Draft
    from capsight.site.page import Page

log = logging.getLogger(__name__)

_FORMATS = {".csv": Format.csv, ".jsonl": Format.jsonl}
AddRow = Callable[[Row], None]


def site(
    paths: Annotated[
        list[Path], Argument(help="HTML, Markdown, MDX or notebook files, or folders of them.")
    ],
    root: Annotated[
        Path | None, Option(help="Where `/` leads. No image outside it is read.")
    ] = None,
    write: Annotated[bool, Option("--write", help="Change the pages, and print no diff.")] = False,
    check: Annotated[
        bool, Option("--check", help="List what is missing, and exit 1 if any is. Needs no model.")
    ] = False,
    output: Annotated[
        Path | None, Option(help="A .csv or .jsonl table, to correct and give to `apply`.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace that table.")] = False,
    model: options.Captioner = None,
    min_confidence: Annotated[
        float, Option(min=0, max=1, help="Below this, mark `review` and write to no page.")
    ] = 0,
    exclude: options.Exclude = None,
) -> None:
    """Find the images without alt text in web pages and documents, and fill it in."""
    from capsight.site.discovery import find_pages
    from capsight.site.table import COLUMNS

    if write and check:
        raise CapsightError("Choose one of --write and --check.")
    if output and output.suffix.lower() not in _FORMATS:
        raise CapsightError(f"--output {output}: give a name that ends in .csv or .jsonl.")
    refuse_existing(output, overwrite)
    files = find_pages(paths, root, exclude or ())
    if not files and not exclude:
        raise CapsightError(f"No HTML, Markdown or notebooks in {', '.join(map(str, paths))}.")
    form = _FORMATS[output.suffix.lower()] if output else Format.text
    table = Output(output, RowFormat(form, COLUMNS), overwrite=True)
    rows = table.writing() if output else nullcontext(lambda row: None)
    counts: Counter[str] = Counter()
    pages = _lacking(files, counts)

    if check:
        with rows as add_row:
            for page, _ in pages:
                _list(page, add_row)
        log.info("%d of %d images lack alt text.", counts["missing"], counts["images"])
        raise Exit(int(bool(counts["missing"] or counts["unread"])))

    from capsight.site.drafting import Drafts

    with open_record() if write else no_record() as record:
        drafts = Drafts(list(pages), model)
        with rows as add_row, progress_bar("Images", counts["missing"], "image") as bar:
            for page, drafted in drafts:
                alts = _accepted(page, drafted, min_confidence, add_row, counts)
                try:
                    _fill(page, alts, record if write else None, as_diff=not (write or output))
                    counts["filled"] += len(alts)
                except CapsightError as error:
                    log.warning("%s", error)
                bar.update(len(drafted))
    _report(counts, write, output)
    raise Exit(int(counts["filled"] + counts["held"] < counts["missing"] or counts["unread"] > 0))


def _lacking(files: dict[Path, "Site"], counts: Counter[str]) -> Iterator[tuple["Page", "Site"]]:
    from capsight.site.page import Page

    for file, home in files.items():
        try:
            page = Page.read(file)
            counts.update(images=len(page.images), missing=len(page.missing))
        except CapsightError as error:
            log.warning("%s", error)
            counts["unread"] += 1
            continue
        if page.missing:
            yield page, home


def _places(page: "Page") -> dict[int, Row]:
    from capsight.site.table import image_names

    names, file = image_names(page), str(page.file)
    return {n: {"page": file, "line": page.lines[n], "image": names[n]} for n in page.missing}


def _where(row: Row) -> str:
    return f"{row['page']}:{row['line']}: {row['image']}"


def _list(page: "Page", add_row: AddRow) -> None:
    for place, row in _places(page).items():
        alt = page.images[place].alt
        print(f"{_where(row)}: {f'{alt!r} is no alt text' if alt else 'no alt text'}")
        add_row({**row, "alt": ""})


def _accepted(
    page: "Page", drafts: dict[int, "Draft"], least: float, add_row: AddRow, counts: Counter[str]
) -> dict[int, str]:
    """Gives every draft its row, and returns the texts that may go into the page."""
    alts = {}
    for place, row in _places(page).items():
        draft = drafts[place]
        if draft.error:
            log.warning("%s: %s", _where(row), draft.error)
            add_row({**row, "alt": "", "error": draft.error})
            continue
        row = {**row, "alt": draft.alt, "confidence": draft.confidence}
        if draft.confidence < least:
            log.warning("%s: held back, at confidence %.2f", _where(row), draft.confidence)
            counts["held"] += 1
            row = {**row, "review": True}
        else:
            alts[place] = draft.alt
        add_row(row)
    return alts


def _fill(page: "Page", alts: dict[int, str], record: Record | None, as_diff: bool) -> None:
    from capsight.site.diff import unified_diff

    if not alts:
        return
    change = page.change(alts)
    if record:
        with record.lock:
            record.write(change, page.file)
    if as_diff:
        tqdm.write(unified_diff(page.file.as_posix(), page.text, page.edits(alts)), end="")


def _report(counts: Counter[str], write: bool, output: Path | None) -> None:
    if not counts["missing"]:
        log.info("None of %d images lacks alt text.", counts["images"])
        return
    done = f"alt text for {counts['filled']} of the {counts['missing']} images that lacked it."
    if write:
        log.info("Wrote %s%s", done, " `capsight undo` takes it out." * bool(counts["filled"]))
    else:
        advice = (
            f"Correct it, then run `capsight apply {output}`." if output else "--write writes it."
        )
        log.info("Drafted %s %s", done, advice if output or counts["filled"] else "")
