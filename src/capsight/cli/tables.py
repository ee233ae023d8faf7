from collections.abc import Sequence
from typing import Protocol


class Result(Protocol):
    def table(self) -> Sequence[Sequence[str]]: ...

    def notes(self) -> Sequence[str]: ...


def print_result(result: Result) -> None:
    """Its table in columns, and then its notes."""
    rows = result.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("   ".join(map(str.ljust, row, widths)).rstrip())
    print(*result.notes(), sep="\n")
