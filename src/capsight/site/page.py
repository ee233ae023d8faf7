"""One file: its images, and the change that gives them alt text."""

import codecs
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import webencodings

from capsight.archive.changes import Change
from capsight.archive.splices import Splice
from capsight.errors import CapsightError
from capsight.site.markup.escaping import one_line
from capsight.site.markup.html import read_html
from capsight.site.markup.markdown import read_markdown
from capsight.site.markup.notebook import read_notebook
from capsight.site.markup.outline import Outline, PageImage

MOST_BYTES = 64 * 2**20
READERS: dict[str, Callable[[str], Outline]] = {
    **dict.fromkeys(".html .htm .xhtml .shtml".split(), read_html),
    **dict.fromkeys(".ejs .hbs .jinja .jinja2 .liquid .njk .twig".split(), read_html),
    **dict.fromkeys(".md .markdown .mdown .mkd".split(), read_markdown),
    ".mdx": partial(read_markdown, is_mdx=True),
    ".ipynb": read_notebook,
}
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_DECLARATION = re.compile(
    rb"""<(?:meta[^<>]*charset|\?xml[^<>]*encoding)\s*=\s*["']?([\w:.-]+)""", re.I
)
_SIGN_OF_IMAGE = re.compile(r"!\[|<(?i:img)|<I|<Picture|\{(?:figure|image)\}|\\u00(?i:3c|21|5b)")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Page:
    file: Path
    content: bytes

    @classmethod
    def read(cls, file: Path) -> "Page":
        try:
            if not file.is_file():
                raise CapsightError(f"{file}: no such file")
            if file.stat().st_size > MOST_BYTES:
                raise CapsightError(f"{file} is larger than {MOST_BYTES // 2**20} MB")
            return cls(file, file.read_bytes())
        except OSError as error:
            raise CapsightError(f"{file}: {error.strerror}") from error

    @cached_property
    def text(self) -> str:
        """With its byte order mark. Bytes that its encoding lacks are kept as surrogates."""
        try:
            return self.content.decode(self._encoding or "utf-8", "surrogateescape")
        except UnicodeError as error:
            raise CapsightError(f"{self.file} is not valid {self._encoding}") from error

    @cached_property
    def outline(self) -> Outline:
        text = self.text
        try:
            return READERS[self.file.suffix.lower()](text)
        except CapsightError as error:
            raise CapsightError(f"{self.file} {error}") from error

    @cached_property
    def images(self) -> list[PageImage]:
        """In the order of the file. Most pages have none, and need no parsing."""
        return self.outline.images if _SIGN_OF_IMAGE.search(self.text) else []

    @cached_property
    def missing(self) -> list[int]:
        """The places in `images` of those that lack alt text."""
        return [place for place, image in enumerate(self.images) if image.is_missing]

    @cached_property
    def lines(self) -> list[int]:
        """Each image's."""
        gaps = pairwise([0, *(image.position for image in self.images)])
        return list(accumulate((self.text.count("\n", *gap) for gap in gaps), initial=1))[1:]

    def edits(self, alts: Mapping[int, str]) -> list[Edit]:
        """`alts` has the new texts by the images' places in `images`."""
        is_html = READERS[self.file.suffix.lower()] is read_html
        is_ascii = (is_html and self.content.isascii()) or re.search("[\udc80-\udcff]", self.text)
        is_unicode = self._encoding.startswith("utf") if self._encoding else not is_ascii
        found = []
        for place in sorted(alts):
            start, end, spell = self.images[place].slot
            text = spell(one_line(alts[place]))
            text = text if is_unicode else text.encode("ascii", "xmlcharrefreplace").decode()
            found.append(Edit(start, end, text))
        return found

    def change(self, alts: Mapping[int, str]) -> Change:
        """Refused unless the new page reads back with these texts, and its other images as ever."""
        edits = self.edits(alts)
        splices, character, byte = [], 0, 0
        parts: list[str] = []
        for start, end, text in edits:
            parts += self.text[character:start], text
            first = byte + len(self._encoded(self.text[character:start]))
            character, byte = end, first + len(self._encoded(self.text[start:end]))
            splices.append(Splice(first, byte, self._encoded(text)))
        written = [one_line(text) for text in alts.values()]
        change = Change(self.file, self.content, splices, {"alt": written})
        new = Page(self.file, change.new)
        wanted = [
            (image.sources, one_line(alts.get(place, image.alt)))
            for place, image in enumerate(self.images)
        ]
        is_as_edited = new.text == "".join([*parts, self.text[character:]])
        if not is_as_edited or [(i.sources, one_line(i.alt)) for i in new.images] != wanted:
            raise CapsightError(f"{self.file} would not read back as meant, so it was left alone")
        return change

    def _encoded(self, text: str) -> bytes:
        try:
            return text.encode(self._encoding or "utf-8", "surrogateescape")
        except UnicodeError as error:
            raise CapsightError(f"{self.file} is not valid {self._encoding}") from error

    @cached_property
    def _encoding(self) -> str | None:
        """The one that the page states, as a browser takes it."""
        if marked := [name for mark, name in _MARKS.items() if self.content.startswith(mark)]:
            return marked[0]
        is_html = READERS[self.file.suffix.lower()] is read_html
        declared = _DECLARATION.search(self.content[:4096]) if is_html else None
        known = webencodings.lookup(declared[1].decode()) if declared else None
        if not known or known.name in ("replacement", "x-user-defined"):  # Python has neither.
            return None
        return "utf-8" if known.name.startswith("utf") else known.codec_info.name
