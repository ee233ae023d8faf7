"""Kills `--sidecar`, `--xmp` and `train` twenty times each, against runs never stopped."""

import os
import random
import shutil
import tempfile
import time
from pathlib import Path

from timing import DATA, measured, start

KILLS, PHOTOS = 20, 80
random.seed(0)


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


def last_change(folder):
    return max(path.stat().st_mtime_ns for path in [folder, *folder.glob("resume")])


def kill_while_writing(command, folder, within):
    """At a random moment after the first write: a kill during start-up would show nothing."""
    before, process = last_change(folder), start(*command)
    while process.poll() is None and last_change(folder) == before:
        time.sleep(0.0002)
    time.sleep(random.uniform(0, within))
    process.kill()
    return process.wait() != 0


def compare(name, command, whole, parts, pattern, within):
    original = contents(parts, pattern)
    measured(*command(whole))
    final, damaged, kills = contents(whole, pattern), 0, 0
    for _ in range(KILLS):
        kills += kill_while_writing(command(parts), parts, within)
        now = contents(parts, pattern)
        if name != "train":  # Each file is as it was, or as it will be.
            damaged += sum(now.get(n) not in (original.get(n), final[n]) for n in final)
    measured(*command(parts))
    same = contents(parts, pattern) == final
    print(f"{name}: {kills} kills, {damaged} damaged or lost files, the same in the end: {same}")


with tempfile.TemporaryDirectory() as scratch:
    os.environ["CAPSIGHT_DATA"] = scratch
    albums = [Path(scratch, name) for name in ("whole", "parts")]
    for album in albums:
        album.mkdir()
        for photo in sorted((DATA / "coco/unlabeled").iterdir())[:PHOTOS]:
            shutil.copyfile(photo, album / photo.name)
    flags = ["--sidecar", "--xmp", "--model", "quick"]
    original = contents(albums[1], "[!.]*")
    compare("caption", lambda album: ["caption", album, *flags], *albums, "[!.]*", within=0.01)
    measured("undo", albums[1])
    print(f"undo: every file as it was: {contents(albums[1], '[!.]*') == original}")

    models = [album / "model" for album in albums]
    for model in models:
        model.mkdir()
    training = ["train", albums[0], "--preset", "classic", "--epochs", 12, "--resume", "--out"]
    compare(
        "train", lambda out: [*training, out, "--no-compare"], *models, "*.safetensors", within=2.0
    )
