"""Edits of a byte string that leave every other byte as it is."""

from collections.abc import Iterable
from typing import NamedTuple


class Splice(NamedTuple):
    """Puts `content` in the place of the bytes from `start` to `end`."""

    start: int
    end: int
    content: bytes

    @property
    def growth(self) -> int:
        return len(self.content) - (self.end - self.start)


def spliced(old: bytes, splices: Iterable[Splice]) -> bytes:
    """All positions count in `old`, and no two splices overlap."""
    view, position = memoryview(old), 0
    parts: list[bytes | memoryview] = []
    for start, end, content in sorted(splices):
        parts += view[position:start], content
        position = end
    return b"".join([*parts, view[position:]])


def inverse(old: bytes, splices: Iterable[Splice]) -> list[Splice]:
    """The splices that make `old` again out of `spliced(old, splices)`."""
    found: list[Splice] = []
    shift = 0
    for splice in sorted(splices):
        start = splice.start + shift
        back = Splice(start, start + len(splice.content), old[splice.start : splice.end])
        if found and found[-1].end == start:  # Joined, since sorting could swap two insertions.
            before = found.pop()
            back = Splice(before.start, back.end, before.content + back.content)
        found.append(back)
        shift += splice.growth
    return found
