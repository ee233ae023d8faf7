"""Finds photos that lie in two splits, where they would flatter the scores."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from capsight.datasets.entries import Record


def leaks(records: Iterable[Record]) -> list[list[Record]]:
    """Groups of records with the same bytes. Only files whose size recurs are read."""
    same_size = _across_splits(records, lambda record: record.path.stat().st_size)
    return [group for alike in same_size for group in _across_splits(alike, _digest)]


def _across_splits(
    records: Iterable[Record], key: Callable[[Record], Hashable]
) -> list[list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return [group for group in groups.values() if len({record.split for record in group}) > 1]


def _digest(record: Record) -> bytes:
    with record.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
