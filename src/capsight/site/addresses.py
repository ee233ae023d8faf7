"""From an address as a page has it to a file of the site."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from capsight.errors import PhotoError
from capsight.site.discovery import Site

# Generators publish these folders' content at `/`.
_SERVED = ("static", "public", "assets", ".vuepress/public")
_SOURCES = frozenset("content docs public site source src".split())
_ANY_IMAGE = (".svg", ".png", ".gif", ".jpg", ".jpeg")  # What Sphinx takes `name.*` for, in order.
_SCHEME = re.compile(r"//|[a-zA-Z][a-zA-Z\d+.-]+:")
_LITERAL = r"""["'`]([^"'`{}]+)["'`]"""
_SITE = (
    r"(?i:(?:site\.|\$?\.site\.|config\.)?(?:base_?url|base|site_?url|root)|site\.(?:github\.)?url)"
)
_FILTER = rf"relative_url|absolute_url|url|htmlBaseUrl|(?:rel|abs)(?:Lang)?URL|prepend: *{_SITE}"
# Template tags and JSX expressions whose value is plain without running them.
_KNOWN = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (rf"^(?:\{{\{{[-<]?\s*{_SITE}\s*[->]?\}}\}}/?)+", "/"),
        (rf"^/?\{{\{{-?\s*{_LITERAL}(?:\s*\|\s*(?:{_FILTER}))+\s*-?\}}\}}", r"/\1"),
        (rf"^\{{\{{-?\s*(?:rel|abs)URL\s+{_LITERAL}\s*-?\}}\}}", r"/\1"),
        (rf"^\{{\{{\s*url_for\(.static., *filename={_LITERAL}\)\s*\}}\}}", r"/\1"),
        (r"""^/?\{%-?\s*(?:link|static)\s+["']?([^"'\s{}]+)["']?\s*-?%\}""", r"/\1"),
        (rf"^\{{\s*useBaseUrl\({_LITERAL}\)\s*\}}$", r"/\1"),
        (rf"^\{{\s*require\({_LITERAL}\)(?:\.default)?\s*\}}$", r"\1"),
        (rf"^\{{\s*{_LITERAL}\s*\}}$", r"\1"),
        (r"^(?:\{(?:static|attach|filename)\}|pathname://|@site(?=/))", ""),
        (r"^[@~]/", "/src/"),
    ]
]


def plain(address: str, base: str = "") -> str:
    """Without the template tags that are known. `base` is the page's <base href>."""
    address = address.strip()
    for pattern, replacement in _KNOWN:
        if (value := pattern.sub(replacement, address)) != address:
            address = re.sub("^//+", "/", value) if replacement.startswith("/") else value
    if not base or _SCHEME.match(address) or address.startswith("/"):
        return address
    return re.sub("[^/]*$", "", plain(base), count=1) + address


def is_remote(address: str) -> bool:
    return bool(_SCHEME.match(address))


def is_template(address: str) -> bool:
    return bool(re.search(r"\{|<[%?]", address))


def find_file(address: str, page: Path, site: Site, endings: Sequence[str] = ("",)) -> Path:
    """The resolved file at a `plain` address, tried with each ending. It lies inside the root."""
    if address.startswith("attachment:"):
        raise PhotoError("the cell has no such attachment")
    if is_remote(address):
        raise PhotoError("it is remote, and nothing is fetched")
    name = re.split("[?#]", address, maxsplit=1)[0].replace("\\", "/")
    if is_template(name):
        raise PhotoError("a template decides which file it is")
    if name.endswith(".*"):
        name, endings = name[:-2], _ANY_IMAGE
    is_outside = False
    for spelling in dict.fromkeys([unquote(name, errors="surrogateescape"), name]):
        for place in _places(spelling, page.parent.resolve() / page.name, site):
            for ending in endings if "\0" not in spelling else ():
                file = Path(os.path.realpath(f"{place}{ending}"))
                if not file.is_relative_to(site.root):
                    is_outside = True
                elif os.path.isfile(file):  # noqa: PTH113 - `is_file` raises on a long name.
                    return file
    if is_outside:
        raise PhotoError(f"it lies outside {site.root}; --root names a wider folder")
    raise PhotoError(f"no such file{f' in {site.home}; see --root' if name[:1] == '/' else ''}")


def _places(name: str, page: Path, site: Site) -> Iterator[Path]:
    folders = page.parent.relative_to(site.home).parts if page.is_relative_to(site.home) else ()
    top = folders[0] if folders else ""
    if not name.startswith("/"):
        yield page.parent / name
        if not site.is_generated:
            return
        yield page.parent / page.stem / name  # `a.md` is published as `a/index.html`.
        is_unpublished = top in ("content", "_includes", "_layouts")
        name = posixpath.join("/", *folders[is_unpublished:], name)
    name = posixpath.normpath("/" + name.lstrip("/"))
    is_under_base = site.base_path and f"{name}/".startswith(f"{site.base_path}/")
    for path in [name.removeprefix(site.base_path), name] if is_under_base else [name]:
        for folder in ("", *_SERVED, *[top] * (top in _SOURCES)):
            yield site.home / folder / path.lstrip("/")
