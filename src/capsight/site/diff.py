"""A unified diff from known edits. Searching for them would take quadratic time."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from capsight.site.page import Edit

CONTEXT = 3


def unified_diff(name: str, text: str, edits: Sequence[Edit]) -> str:
    old, shift = _lines(text), 0
    output = [f"--- a/{name.lstrip('/')}\n+++ b/{name.lstrip('/')}\n"]
    hunks: list[list[tuple[int, int, list[str]]]] = []
    for run in _changed_runs(text, old, edits):
        if not hunks or run[0] - hunks[-1][-1][1] > 2 * CONTEXT:
            hunks.append([])
        hunks[-1].append(run)
    for hunk in hunks:
        start = line = max(0, hunk[0][0] - CONTEXT)
        end, body, growth = min(len(old), hunk[-1][1] + CONTEXT), [], 0
        for first, last, new in hunk:
            body += [*_marked(" ", old[line:first]), *_marked("-", old[first:last])]
            body += _marked("+", new)
            line, growth = last, growth + len(new) - (last - first)
        header = f"@@ -{start + 1},{end - start} +{start + shift + 1},{end - start + growth} @@\n"
        output += [header, *body, *_marked(" ", old[line:end])]
        shift += growth
    return "".join(output)


def _changed_runs(
    text: str, lines: list[str], edits: Sequence[Edit]
) -> Iterator[tuple[int, int, list[str]]]:
    """From which line to before which, and the lines that take their place."""
    starts = list(accumulate(map(len, lines[:-1]), initial=0))
    groups: list[tuple[int, list[Edit]]] = []
    ends: list[int] = []
    for edit in edits:
        first, last = bisect_right(starts, edit.start) - 1, bisect_right(starts, edit.end)
        if not ends or first > ends[-1]:
            groups.append((first, []))
            ends.append(last)
        groups[-1][1].append(edit)
        ends[-1] = last
    for (first, group), last in zip(groups, ends, strict=True):
        position = starts[first]
        parts: list[str] = []
        for start, end, new in group:
            parts += text[position:start], new
            position = end
        parts.append(text[position : starts[last - 1] + len(lines[last - 1])])
        yield first, last, _lines("".join(parts))


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _marked(sign: str, lines: Sequence[str]) -> list[str]:
    ending = "\n\\ No newline at end of file\n"
    return [sign + line + ("" if line.endswith("\n") else ending) for line in lines]
