import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from capsight.cli import options


def score(
    results: Annotated[Path, Argument(help="COCO results, or `caption --format jsonl` output.")],
    references: Annotated[Path, Argument(help="A data set's folder, or its caption file.")],
    as_json: options.Json = False,
    caption_per: options.CaptionPer = None,
) -> None:
    """Score any system's captions against references, with no model and no photos."""
    from capsight.datasets import Request
    from capsight.evaluation.results import score_results

    summary = score_results(results, Request(references, caption_per=caption_per)).summary()
    if as_json:
        print(json.dumps(summary))
    else:
        print_scores(summary)


def print_scores(summary: Mapping[str, Any]) -> None:
    constant = summary.get("constant")
    print(
        f"{summary['count']} photos".ljust(14),
        "score   95% interval",
        "  constant" * bool(constant),
    )
    for name, (low, high) in summary["intervals"].items():
        beside = f"{constant[name]:10.1f}" if constant else ""
        print(f"{name:14} {summary[name]:5.1f} {low:6.1f} to {high:<5.1f}{beside}".rstrip())
