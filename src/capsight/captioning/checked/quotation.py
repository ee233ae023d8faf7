"""Chooses what to quote of an image's text: all of it if it is short, and else its heading."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from capsight.vision.ocr import TextLine

MOST_QUOTES, LEAST_SHARE = 3, 0.4  # Of the most prominent block's prominence.
_ICON = re.compile(r"^([^\w\"'(#@$€£]+|[B-HJ-Zb-z\d] (?=[A-Z]))\s*")  # Read as a sign or a letter.
_PLAIN = re.compile(r"[\w\s.,:!?'’&%-]+")
TITLED = ("chart", "plot")  # Kinds of image whose title is on top, whatever its size.


@dataclass(frozen=True)
class Block:
    """Lines that are read together, such as those of one heading."""

    lines: list[TextLine]

    @property
    def text(self) -> str:
        return _ICON.sub("", " ".join(line.text for line in self.lines))

    @property
    def top(self) -> float:
        return self.lines[0].box.y

    @property
    def size(self) -> float:
        """Of its type. Bold counts as larger."""
        return fmean(min(line.box.height, line.box.width) * line.ink for line in self.lines) ** 0.5

    @property
    def confidence(self) -> float:
        return min(line.confidence for line in self.lines)


def blocks_of(lines: Sequence[TextLine]) -> list[Block]:
    """In reading order."""
    blocks: list[Block] = []
    for line in in_reading_order(lines):
        if block := next((b for b in reversed(blocks) if _continues(b, line)), None):
            block.lines.append(line)
        else:
            blocks.append(Block([line]))
    return blocks


def in_reading_order(lines: Sequence[TextLine]) -> list[TextLine]:
    rows: list[list[TextLine]] = []
    for line in sorted(lines, key=lambda line: line.box.y):
        rows += [] if rows and _are_level(rows[-1][0], line) else [[]]
        rows[-1].append(line)
    return [line for row in rows for line in sorted(row, key=lambda line: line.box.x)]


def is_in_scene(line: TextLine, height: int) -> bool:
    """Whether a photo's text is large, and no watermark or date stamp, which lie by an edge."""
    size, depth = line.box.height / height, line.box.y / height
    return size > (0.05 if 0.08 < depth < 0.86 else 0.12) and not re.search("©|www", line.text)


def main_text(lines: Sequence[TextLine], height: int, least: float, kind: str) -> list[Block]:
    """The blocks worth quoting, the best first. No letter in them is less sure than `least`."""
    if kind == "receipt":  # The seller stands first, often in no larger type than the rest.
        sure = (line for line in in_reading_order(lines) if line.confidence >= least)
        return [Block([line]) for line in sure if _word_count(line.text) > len(line.text) / 12][:2]
    legible = (_legible(block, least) for block in blocks_of(lines))
    blocks = [block for block in legible if re.search(r"[^\W\d_]{2}|\d{3}", block.text)]
    blocks = [block for block in blocks if not re.fullmatch("[a-z]{1,3}", block.text)]  # A scrap.
    has_title = kind.endswith(TITLED)

    def prominence(block: Block) -> float:
        depth, words = (block.top - blocks[0].top) / height, min(_word_count(block.text) + 0.1, 4)
        plainness = 1 if _PLAIN.fullmatch(block.text) else 0.7
        return block.size * plainness * words**0.3 / (1 + (8 if has_title else 0.7) * depth)

    most = 1 if has_title else 2 if kind.startswith("screenshot") else MOST_QUOTES
    ranked = sorted(blocks, key=prominence, reverse=True)[:most]
    # Doubt costs more in a block that the caption can do without.
    others = (b for b in ranked[1:] if b.confidence > (1 + least) / 2 and _PLAIN.fullmatch(b.text))
    return ranked[:1] + [b for b in others if prominence(b) > LEAST_SHARE * prominence(ranked[0])]


def quoted(blocks: Sequence[Block], room: int) -> tuple[str, list[Block]]:
    """The first block, and as many more as fit in `room` characters, with those that were used."""
    used = list(blocks[:1])
    for block in blocks[1:]:
        is_new = all(block.text.lower() not in other.text.lower() for other in used)
        if is_new and sum(len(other.text) + 7 for other in [*used, block]) - 5 <= room:
            used.append(block)
    used.sort(key=lambda block: block.top)
    *first, last = (f'"{_shortened(block.text, room - 2)}"' for block in used)
    return f"{', '.join(first)} and {last}" if first else last, used


def _word_count(text: str) -> int:
    return len(re.findall(r"\b[^\W\d_]{2,}\b", text))


def _shortened(text: str, room: int) -> str:
    text = text.replace('"', "'").strip(" ,;:|·•-")
    return text if len(text) <= room else textwrap.wrap(text, room - 1)[0].rstrip(",;:") + "…"


def _legible(block: Block, least: float) -> Block:
    """Its longest run of sure lines. Leaving a line out of the middle would misquote."""
    runs: list[list[TextLine]] = [[]]
    for line in block.lines:
        if line.confidence >= least:
            runs[-1].append(line)
        else:
            runs.append([])
    return Block(max(runs, key=len))


def _are_level(first: TextLine, second: TextLine) -> bool:
    return abs(first.box.y - second.box.y) < 0.4 * min(first.box.height, second.box.height)


def _continues(block: Block, line: TextLine) -> bool:
    last = block.lines[-1]
    above, box = last.box, line.box
    low, high = sorted([above.height, box.height])
    thin, bold = sorted([last.ink, line.ink])
    if _are_level(last, line):
        return high < 1.6 * low and box.left - above.right < 0.6 * low
    left = min(other.box.left for other in block.lines)
    aligned = min(abs(box.left - left), abs(box.x - above.x), abs(box.right - above.right)) < high
    return aligned and high < 1.6 * low and bold < 1.22 * thin and box.y - above.y < 1.35 * high
