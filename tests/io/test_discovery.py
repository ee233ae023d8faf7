from pathlib import Path

import pytest

from capsight.io.discovery import find_photos


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [root / name for name in names]


def test_folders_give_their_photos_once_and_link_loops_end(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("b.JPG", "deep/a.png", "._b.JPG", ".DS_Store", "Thumbs.db", "a.zip", "a.mp4"):
        (tmp_path / name).touch()
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert find_photos([tmp_path, tmp_path / "b.JPG"]) == [
        tmp_path / "b.JPG",
        tmp_path / "deep/a.png",
    ]


def test_rare_formats_are_found_or_named(tmp_path, caplog):
    photos = touch(tmp_path, "a.MPO", "b.jxl", "c.rwl", "d.SRF", "e.jp2", "f.pgm")
    touch(tmp_path, "g.psd", "h.exr")
    assert find_photos([tmp_path]) == photos
    assert "Skipped 2 (.exr, .psd cannot be read)" in caplog.text


@pytest.mark.parametrize("name", ["@Recycle", "#snapshot", "@Recently-Snapshot", "$Recycle.Bin"])
def test_a_file_servers_folders_are_entered_only_when_named(tmp_path, name):
    own, deleted = touch(tmp_path, "@home/a.jpg", f"{name}/old/a.jpg")
    assert find_photos([tmp_path]) == [own]
    assert find_photos([tmp_path / name]) == [deleted]


@pytest.mark.parametrize(
    ("patterns", "left"),
    [
        (["private"], "ad"),
        (["Private/", "*.PNG"], "d"),
        (["2024/private"], "acd"),
        (["./photos/private"], "abd"),
        (["**/private/**"], "ad"),
        (["[old]"], "abc"),
        (["priv", ""], "abcd"),
    ],
)
def test_exclude_holds_for_folders_and_for_listed_files(tmp_path, monkeypatch, patterns, left):
    monkeypatch.chdir(tmp_path)
    files = touch(Path("photos"), "a.png", "2024/private/b.jpg", "private/x/c.jpg", "[old]/d.jpg")
    for given in ([Path("photos")], files):
        assert sorted(photo.stem for photo in find_photos(given, patterns)) == list(left)
