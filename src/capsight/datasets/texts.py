"""The captions in a photo's text file, or in a table's cell."""

import ast
import json
import math
import re
from contextlib import suppress

from capsight.datasets.columns import NAMES
from capsight.errors import CapsightError
from capsight.io.tables import column_name

# Markdown's marks for a list item and a heading.
_MARKED_LINE = re.compile(r"([-*•]|\d+[.)]|#+)\s|\*\*")
_CAPTION_FIELDS = NAMES["caption"] | {"raw"}
_SPELLED_OUT = re.compile(r"""\[\s*\{?\s*["']|\{\s*["']""")
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(\s+(?=['"]))?""")


def captions_in_text(text: str, caption_per: str | None, place: object) -> list[str]:
    """A caption a line, unless the lines are plainly one text."""
    lines = [line.strip() for line in text.strip().replace("\r\n", "\n").split("\n")]
    filled = list(filter(None, lines))
    if caption_per == "line" or len(filled) < 2:
        return filled
    marked = [bool(_MARKED_LINE.match(line)) for line in filled]
    if caption_per == "file" or (any(marked) and not all(marked)):
        return ["\n".join(lines)]
    if "" in lines:
        raise CapsightError(
            f"{place}: line {lines.index('') + 1} is empty, so this may be one caption in "
            "paragraphs or several captions. Give --caption-per file or --caption-per line."
        )
    return filled


def captions_in_cell(cell: object, place: object) -> list[str]:
    """A cell holds a caption, a struct with a caption field, or a list of either."""
    cell = _parsed(cell) if isinstance(cell, str) and _SPELLED_OUT.match(cell) else cell
    captions = []
    for item in cell if isinstance(cell, list) else [cell]:
        if isinstance(item, dict):
            fields = [name for name in item if column_name(name) in _CAPTION_FIELDS]
            if len(fields) != 1:
                raise CapsightError(
                    f"{place} holds structs of {', '.join(map(str, item))}. Keep one field called "
                    "caption or text in them, or name another column with --caption-column."
                )
            captions += captions_in_cell(item[fields[0]], place)
        elif isinstance(item, list | tuple):
            raise CapsightError(
                f"{place} holds lists of lists. Make each caption one string, or name another "
                "column with --caption-column."
            )
        elif item is not None and not (isinstance(item, float) and math.isnan(item)):
            captions.append(item.decode(errors="replace") if isinstance(item, bytes) else str(item))
    return [caption for caption in captions if caption.strip()]


def _parsed(cell: str) -> object:
    """A list in a CSV file is spelled as JSON, as Python prints it, or as NumPy does: no commas."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(_QUOTED.sub(lambda text: text[1] + "," * bool(text[2]), cell))
    return cell
