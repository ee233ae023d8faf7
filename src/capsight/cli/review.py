import os
import sys
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Annotated

from typer import Argument, Option

from capsight.cli import options, writing
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name

HOST = "127.0.0.1"


def review(
    paths: Annotated[list[Path], Argument(help="Folders of photos, or photos.")],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8001,
    model: options.Captioner = None,
    speed: options.Speed = "normal",
    style: options.Style = "alt",
    trigger: Annotated[str, Option(help="A word to begin each draft with.")] = "",
    drafts: Annotated[bool, Option(help="Draft missing captions, and rate the others.")] = True,
    browser: Annotated[bool, Option(help="Open the page, if run from a terminal.")] = True,
    exclude: options.Exclude = None,
    private_text: options.PrivateText = False,
    sidecar: writing.Sidecar = False,
    extension: writing.Extension = None,
    xmp: writing.Embed = False,
    xmp_sidecar: writing.XmpSidecar = None,
    keep_time: writing.KeepTime = False,
) -> None:
    """Check and correct the captions of whole folders, in a web page."""
    from capsight.web.listening import listen, run, url_of

    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110 - `Path.exists` raises on a long name.
            raise CapsightError(f"{path}: no such file or folder")
        if not (path.is_dir() or is_photo_name(path.name)):
            raise CapsightError(f"{path} is no folder, and has no photo's extension.")
    if not trigger.isprintable():
        raise CapsightError(f"The trigger {trigger!a} is not one line of UTF-8.")
    with listen(HOST, port) as listener:
        from capsight.archive.review.album import Selection, open_album
        from capsight.archive.review.drafter import Drafter
        from capsight.archive.review.finder import Finder
        from capsight.archive.search import draft_settings
        from capsight.archive.store import StoreOptions
        from capsight.captioning.loading import is_checked, load_pipeline
        from capsight.captioning.pipeline import CaptionOptions
        from capsight.web.review import build_review_app
        from capsight.web.tokens import new_token, open_privately

        if not is_checked(model) and style != "alt":
            raise CapsightError(f"--style {style} needs a checked captioner, such as the default.")
        places = writing.places(sidecar or bool(extension), xmp, xmp_sidecar)
        storing = StoreOptions(places, extension, trigger=trigger.strip(), keep_time=keep_time)
        asked = CaptionOptions(style=style, private_text=private_text)
        selection = Selection(paths, exclude or (), storing, draft_settings(model, speed, asked))
        with open_album(selection) as album:
            finder = Finder(paths, exclude or ())
            album.run(partial(album.scan, finder.drafts()))
            if not album.photos:
                raise CapsightError(f"No photos in {', '.join(map(str, paths))}.")
            load = partial(load_pipeline, model, speed)
            drafter = Drafter(album, load, asked, finder.archive.remember)
            if drafts:
                drafter.start(verifies=is_checked(model))
            address = url_of(HOST, listener, token := new_token())
            if browser and _has_screen():
                Thread(target=open_privately, args=[address], daemon=True).start()
            try:
                run(build_review_app(album, drafter, finder, token), address, listener)
            finally:
                drafter.stop()


def _has_screen() -> bool:
    """Without a desktop, Linux would start a text browser in this very terminal."""
    has_desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    return sys.stderr.isatty() and bool(has_desktop)
