"""Finds the pages, and for each the site that it belongs to."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from capsight.errors import CapsightError
from capsight.io.discovery import find_photos, is_users_folder
from capsight.site.page import READERS

log = logging.getLogger(__name__)

_NOT_SOURCES = frozenset("_build _site bower_components node_modules site-packages".split())
_SCRIPTED = (
    ".eleventy eleventy.config docusaurus.config astro.config next.config gatsby-config "
    ".vitepress/config .vuepress/config"
)
_CONFIGS = [
    *"_config.yml _config.yaml _config.toml mkdocs.yml mkdocs.yaml myst.yml book.toml".split(),
    *"hugo.toml hugo.yaml hugo.json config/_default/hugo.toml config/_default/config.toml".split(),
    *(f"{name}.{suffix}" for name in _SCRIPTED.split() for suffix in "js cjs mjs ts mts".split()),
    "pelicanconf.py",
]
_CONFIGS_BESIDE_CONTENT = ["config.toml", "config.yaml"]  # Other programs use these names too.
_BASE_URL = re.compile(
    r"""^\s*(?:base_?url|base|site_url|pathPrefix)\s*[:=]\s*["']?([\w:/.~-]+)""", re.I | re.M
)


@dataclass(frozen=True)
class Site:
    root: Path  # Nothing outside it is read. Resolved, like `home`.
    home: Path  # Where `/` leads: the root, or a generator's folder inside it.
    is_generated: bool = False
    base_path: str = ""  # Under which it is published, such as `/blog`.


def find_pages(
    paths: Sequence[Path], root: Path | None, exclude: Sequence[str]
) -> dict[Path, Site]:
    """Files as given, and each folder's pages at any depth. None comes twice."""
    if root and not root.is_dir():
        raise CapsightError(f"--root {root}: no such folder")
    config_in = cache(_config_in)

    @cache
    def site_of(folder: Path, top: Path) -> Site:
        if not folder.is_relative_to(top):
            return site_of(top, top)
        if config := config_in(folder):
            return Site(top, folder, True, _base_path(config, top))
        return Site(top, top) if folder == top else site_of(folder.parent, top)

    pages: dict[Path, tuple[Path, Site]] = {}
    for path in paths:
        folder = _folder_of(path)
        generated = (above for above in (folder, *folder.parents) if config_in(above))
        is_nearby = not path.is_dir() and folder.is_relative_to(Path.cwd())
        top = root.resolve() if root else next(generated, Path.cwd() if is_nearby else folder)
        for file in find_photos(_walk(path) if path.is_dir() else [path], exclude):
            real = Path(os.path.realpath(file))
            if file != path and not (real.is_relative_to(top) or real.is_relative_to(folder)):
                log.warning("%s is a link to a file outside %s; skipped", file, top)
            else:
                pages.setdefault(real, (file, site_of(file.parent.resolve(), top)))
    return dict(pages.values())


def _folder_of(path: Path) -> Path:
    if not os.path.exists(path):  # noqa: PTH110 - `exists` raises on a long name.
        raise CapsightError(f"{path}: no such file or folder")
    if not path.is_dir() and path.suffix.lower() not in READERS:
        raise CapsightError(f"{path} is no HTML, Markdown, MDX or notebook file, by its extension.")
    return (path if path.is_dir() else path.parent).resolve()


def _walk(top: Path) -> Iterator[Path]:
    def warn(error: OSError) -> None:
        log.warning("%s: %s; skipped", error.filename, error.strerror)

    for folder, subfolders, names in os.walk(top, onerror=warn):
        subfolders[:] = sorted(
            n for n in subfolders if is_users_folder(n) and n not in _NOT_SOURCES
        )
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.suffix.lower() in READERS and not file.is_dir())


def _config_in(folder: Path) -> Path | None:
    """A site generator's."""
    names = _CONFIGS + (_CONFIGS_BESIDE_CONTENT if os.path.isdir(folder / "content") else [])  # noqa: PTH112
    return next(filter(os.path.isfile, (folder / name for name in names)), None)


def _base_path(config: Path, root: Path) -> str:
    try:
        is_inside = config.resolve().is_relative_to(root)
        found = _BASE_URL.search(config.read_text("utf-8", "replace")) if is_inside else None
    except OSError as error:
        raise CapsightError(f"{config}: {error.strerror}") from error
    return urlsplit(found[1]).path.rstrip("/") if found else ""
