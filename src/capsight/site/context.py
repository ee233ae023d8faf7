"""What a page adds to a caption: only what is true of the page, whatever the image shows."""

import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from capsight.errors import CapsightError
from capsight.site.addresses import find_file, is_remote, is_template, plain
from capsight.site.discovery import Site
from capsight.site.markup.escaping import one_line
from capsight.site.markup.outline import PageImage
from capsight.site.markup.placeholders import IMAGE_SUFFIX, is_placeholder
from capsight.site.page import READERS, Page

LONGEST_HINT, LONGEST_QUOTE = 200, 80  # Characters.
_SOURCES = (".html", ".md", ".mdx", ".ipynb")
_ENDINGS = ("", *_SOURCES, *(f"/{n}{s}" for n in ("index", "_index", "README") for s in _SOURCES))
# "A table." tells no image from another. A heading says what such a graphic is about, but of a
# photo or an icon it says nothing.
_BARE = re.compile(r"(?!.*(icon|logo|blank))(An? screenshot of an? )?([\w-]+ ){0,3}[\w-]+\.?")
_GRAPHIC = re.compile(r"An? (screenshot.*|(\w+ )?(chart|plot)|table|diagram|map|document)\.?")
_CREDIT = re.compile(
    r"(?i)©|(photo|image|picture) (by|from|credit|courtesy)|(photo|source|credit):"
)
_SERVICES = ("github.com", "gitlab.com", "codeberg.org")  # Where the host alone says little.


def hint(uses: Sequence[PageImage]) -> str:
    """For a writing model: what all the uses of one picture have in common.

    It is quoted, so that no word of it counts as a name that the user vouches for, which would
    pass the checks unproven: a heading or a credit names what is not in the picture.
    """
    parts = []
    for lead, texts in (
        ("is under the heading", {use.heading for use in uses}),
        ("has the caption", {use.caption for use in uses}),
    ):
        if len(texts) == 1 and (text := _quotable(texts.pop())):
            parts.append(f'{lead} "{textwrap.wrap(text[: 2 * LONGEST_HINT], LONGEST_HINT)[0]}"')
    return f"On its page, the image {' and '.join(parts)}" if parts else ""


class Wording:
    """Reads each linked page once."""

    def __init__(self) -> None:
        self._title = cache(_title)

    def alt(self, caption: str, image: PageImage, page: Page, site: Site) -> str:
        stopped = caption if caption.rstrip('"').endswith((".", "!", "?", "…")) else f"{caption}."
        if destination := self._destination(image.link, page, site):
            return f"{stopped} Links to {destination}."
        if _BARE.fullmatch(caption):
            heading = image.heading if _GRAPHIC.fullmatch(caption) else ""
            for lead, text in (("captioned", image.caption), ("under the heading", heading)):
                if 0 < len(text := _quotable(text)) <= LONGEST_QUOTE:
                    return f'{caption.rstrip(".")}, {lead} "{text.rstrip(".:")}".'
        return caption

    def _destination(self, link: str, page: Page, site: Site) -> str:
        """Empty for a larger copy of an image, a place on the page, or what cannot be known."""
        address = plain(link, page.outline.base) if link and link[0] != "#" else ""
        try:
            url = urlsplit(address)
        except ValueError:
            return ""
        path = unquote(url.path)
        if is_template(address) or re.search(f"{IMAGE_SUFFIX}$", path, re.I):
            return ""
        if url.scheme in ("mailto", "tel"):
            return path
        if is_remote(address):
            host = (url.hostname or "").removeprefix("www.")
            return "/".join([host, *path.split("/")[1:3] * (host in _SERVICES)]).rstrip("/")
        if re.fullmatch(r"/(index\.\w+)?", path.removeprefix(site.base_path)):
            return "the home page"
        # Generators turn `a.md` into `a.html` or `a/`.
        for spelling in filter(None, [url.path, url.path.removesuffix(".html")]):
            with suppress(CapsightError):
                file = find_file(spelling, page.file, site, _ENDINGS)
                if file.suffix.lower() in READERS and (title := self._title(file)):
                    return f'the page "{title}"'
        name = PurePosixPath(re.sub(r"(^|/)index\.\w+$", "", path)).name
        return name if re.search(r"[^\W\d_]", name) and len(name) <= LONGEST_QUOTE else ""


def _title(file: Path) -> str:
    title = _quotable(Page.read(file).outline.title)
    return title if len(title) <= LONGEST_QUOTE else ""


def _quotable(text: str) -> str:
    """Empty for a credit, and where a template or markup leaves the words in doubt."""
    is_unsure = re.search(r"[{<]|\]\(", text) or _CREDIT.match(text) or is_placeholder(text, "")
    return "" if is_unsure else re.sub('["“”]', "'", one_line(text))
