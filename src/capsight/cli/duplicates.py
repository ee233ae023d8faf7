import logging

from typer import Exit

from capsight.cli import options
from capsight.cli.searching import Form, open_archive, report
from capsight.io.rows import Format, RowFormat, json_line, one_line

log = logging.getLogger(__name__)


def duplicates(paths: options.Paths, form: Form = "text", exclude: options.Exclude = None) -> None:
    """List copies and near copies in groups, each with its largest file first. None is deleted."""
    archive = open_archive(paths, exclude)
    status = report(archive, archive.index(), paths)
    groups, table = archive.duplicates(), RowFormat(Format.csv, ["group", "path"])
    print(table.header if form == "csv" else "", end="")
    for number, group in enumerate(groups, start=1):
        if form == "jsonl":
            print(json_line({"paths": group}))
        elif form == "csv":
            print("".join(table.line({"group": number, "path": p}, False) for p in group), end="")
        else:
            print(*[""] * (number > 1), *map(one_line, group), sep="\n")
    log.info("%d of %d photos are in %d groups.", sum(map(len, groups)), len(archive), len(groups))
    raise Exit(status)
