import shutil
from pathlib import Path

import pytest
from archive.tools import state
from drawings import lettering
from PIL import Image
from support import capsight, sample_photo

from capsight import Archive
from capsight.archive.search import duplicates


def groups(folder):
    return [sorted(Path(path).name for path in group) for group in Archive(folder).duplicates()]


@pytest.mark.parametrize("all_pairs", [10_000, 0], ids=["all pairs", "cells"])
def test_copies_are_grouped(photos, monkeypatch, all_pairs):
    monkeypatch.setattr(duplicates, "ALL_PAIRS", all_pairs)
    assert groups(photos) == []
    shutil.copy(photos / "0.jpg", photos / "0 copy.jpg")
    Image.open(photos / "0.jpg").reduce(2).save(photos / "0 small.png")
    Image.open(photos / "1.jpg").save(photos / "1 poor.jpg", quality=20)
    Image.open(photos / "3.jpg").rotate(2).crop((20, 10, 310, 230)).save(photos / "3 burst.jpg")
    assert sorted(groups(photos)) == [
        ["0 copy.jpg", "0 small.png", "0.jpg"],
        ["1 poor.jpg", "1.jpg"],
        ["3 burst.jpg", "3.jpg"],
    ]


def test_documents_of_one_template_and_plain_colours_are_no_copies(tmp_path):
    for name, number in (("a.png", 4711), ("a.jpg", 4711), ("b.png", 4712)):
        lettering(("Invoice", 30), (f"Order {number}", 16), size=(320, 200)).save(tmp_path / name)
    for colour in ("white", "black", "red"):
        Image.new("RGB", (64, 64), colour).save(tmp_path / f"{colour}.png")
    assert groups(tmp_path) == [["a.jpg", "a.png"]]


def test_each_format_has_the_largest_file_first_and_nothing_is_deleted(photos):
    sample_photo("coffee", size=(640, 480)).save(photos / "large.jpg")
    before, large, small = state(photos), str(photos / "large.jpg"), str(photos / "1.jpg")
    assert capsight("duplicates", photos).ok().out == f"{large}\n{small}\n"
    assert capsight("duplicates", photos, "--format", "jsonl").rows() == [{"paths": [large, small]}]
    table = capsight("duplicates", photos, "--format", "csv").out
    assert table == f"group,path\n1,{large}\n1,{small}\n"
    assert state(photos) == before


def test_an_empty_folder_has_none(tmp_path):
    assert groups(tmp_path) == Archive(tmp_path).find("cat") == []
