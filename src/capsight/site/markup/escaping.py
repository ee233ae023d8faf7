"""Text as each place needs it, so that it stays text for the renderer and any template engine."""

import json
import re

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]")
_NAMED = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}


def one_line(text: str) -> str:
    return " ".join(_CONTROLS.sub(" ", text).split())


def in_attribute(text: str, quote: str) -> str:
    """A tag may stand in a Markdown table, or where code spans and links are found first."""
    return re.sub(rf"[&<>{{}}|`$\[\\{quote}]", _reference, text)


def in_label(text: str) -> str:
    """Between `![` and `]`. Dialects differ in what a backslash escapes, but not in references."""
    text = re.sub(r"&(?=#|\w+;)|[<>{}|`$~^]", _reference, text)
    return re.sub(r"[\\*\[\]]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def in_option(text: str) -> str:
    """The value of a MyST directive's option, which is read as YAML."""
    is_plain = re.match(r"[^\W\d_]\S* ", text) and not re.search(r":( |$)| #|[{}]", text)
    if is_plain:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return quoted.replace("{", r"\u007b").replace("}", r"\u007d")


def _reference(sign: re.Match[str]) -> str:
    return _NAMED.get(sign[0], f"&#{ord(sign[0])};")
