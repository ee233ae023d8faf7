"""Through `capsight apply`, which writes as `caption` does and needs no model."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from support import capsight, sample_photo

from capsight.archive.destinations import Destinations, Xmp

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
CAPTION = 'A <b>cat</b> & "a" café.'


def apply(photo, *flags, caption=CAPTION, **more):
    results = photo.parent / "results.jsonl"
    results.write_text(json.dumps({"path": str(photo), "caption": caption, **more}))
    return capsight("apply", results, *flags)


def exiftool(*arguments):
    return subprocess.run(["exiftool", *arguments], capture_output=True, check=True).stdout


def tags(file):
    [found] = json.loads(exiftool("-j", "-G", "--File:all", "--Composite:all", file))
    return found


@pytest.fixture
def photo(tmp_path):
    sample_photo().save(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "Mine.\n"),
        (["--overwrite"], "New.\n"),
        (["--append"], "Mine. New.\n"),
        (["--prepend", "--trigger", "sks"], "sks, New. Mine.\n"),
        (["--overwrite", "--dry-run"], "Mine.\n"),
    ],
)
def test_an_existing_sidecar_even_when_the_run_is_repeated(photo, flags, expected):
    photo.with_suffix(".txt").write_text("Mine.\n")
    for _ in range(2):
        apply(photo, "--sidecar", *flags, caption="New.").ok()
        assert photo.with_suffix(".txt").read_text() == expected


@pytest.mark.parametrize("extension", [".jpg", "PNG", ".xmp", "../x", "."])
def test_a_sidecar_never_takes_a_photos_place(photo, extension):
    apply(photo, "--sidecar", "--overwrite", "--extension", extension).refused("no extension")


@needs_exiftool
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_xmp_changes_no_pixel_and_keeps_the_rest(tmp_path, suffix):
    sample_photo().save(photo := tmp_path / f"ünï{suffix}")
    others = ["-Artist=Ann", "-GPSLatitude=12.5", "-XMP:Rating=4", "-XMP:Subject=Mine"]
    exiftool("-overwrite_original", *others, "-XMP-mwg-rs:RegionName=Bo", photo)
    photo.chmod(0o640)
    before, pixels = tags(photo), np.asarray(Image.open(photo))
    apply(photo, "--xmp", keywords=["mine", "cat"]).ok()
    after = tags(photo)
    assert after["XMP:AltTextAccessibility"] == after["XMP:Description"] == CAPTION
    assert after["XMP:Subject"] == ["Mine", "cat"]
    changed = {key for key in before if before[key] != after.get(key)}
    assert changed <= {"XMP:Subject", "XMP:XMPToolkit", "EXIF:StripOffsets"}
    np.testing.assert_array_equal(np.asarray(Image.open(photo)), pixels)
    assert photo.stat().st_mode & 0o777 == 0o640


@needs_exiftool
@pytest.mark.parametrize(
    "tag", ["XMP:Description", "EXIF:ImageDescription", "IPTC:Caption-Abstract"]
)
def test_what_a_person_wrote_stays_and_is_not_hidden(photo, tag):
    exiftool("-overwrite_original", f"-{tag}=Granny", photo)
    apply(photo, "--xmp", "--overwrite").ok()
    found = tags(photo)
    assert found[tag] == found.get("XMP:Description", "Granny") == "Granny"
    assert found["XMP:AltTextAccessibility"] == CAPTION


@needs_exiftool
def test_a_correction_replaces_the_models_text_but_not_the_other_way(photo):
    def model_writes(caption):
        assert not Destinations([Xmp(replace=True)], [photo], False).write(photo, caption, [])
        return tags(photo)

    assert len(model_writes("long " * 80)["XMP:AltTextAccessibility"]) <= 250
    assert model_writes("Second.")["XMP:AltTextAccessibility"] == "Second."
    apply(photo, "--xmp", caption="Corrected.").ok()
    assert model_writes("Third.")["XMP:Description"] == "Corrected."


@needs_exiftool
@pytest.mark.parametrize(("habit", "name"), [("digikam", "a.jpg.xmp"), ("lightroom", "a.xmp")])
def test_xmp_sidecars_merge_and_leave_the_photo_alone(photo, habit, name):
    sidecar, original = photo.with_name(name), photo.read_bytes()
    exiftool("-XMP:Rating=3", "-XMP:DateTimeOriginal=2020:01:02 03:04:05+02:00", sidecar)
    before = tags(sidecar)
    apply(photo, "--xmp-sidecar", habit).ok()
    del before["XMP:XMPToolkit"]
    assert tags(sidecar).items() >= (before | {"XMP:Description": CAPTION}).items()
    assert photo.read_bytes() == original


@pytest.mark.parametrize("name", ["a.gif", "a.bmp", "a.avif", "a.nef"])
def test_raw_files_and_formats_without_xmp_get_a_sidecar(tmp_path, name):
    sample_photo().save(photo := tmp_path / name, "TIFF" if name.endswith("nef") else None)
    original = photo.read_bytes()
    apply(photo, "--xmp", caption="A cat.").ok()
    assert "A cat." in (tmp_path / f"{name}.xmp").read_text()
    assert photo.read_bytes() == original


def test_damaged_xmp_and_read_only_photos_are_left_alone(photo):
    broken = "<x:xmpmeta xmlns:x='adobe:ns:meta/'><rdf:RDF"
    photo.with_suffix(".xmp").write_text(broken)
    assert "damaged" in apply(photo, "--xmp-sidecar", "lightroom").err
    assert photo.with_suffix(".xmp").read_text() == broken
    photo.chmod(0o444)
    assert "read-only" in apply(photo, "--xmp").err
    photo.chmod(0o644)
    sample_photo().save(photo, xmp=broken.encode())
    original = photo.read_bytes()
    assert apply(photo, "--xmp").status == 1
    assert photo.read_bytes() == original


def test_a_csv_corrected_in_a_spreadsheet(photo):
    sample_photo().save(photo.with_name("b.jpg"))
    table = "\ufeffPath;Caption;review\r\na.jpg;'=1, not 2;\r\nb.jpg;Doubtful;TRUE\r\n"
    (file := photo.with_name("out.csv")).write_text(table)
    assert "Held back 1" in capsight("apply", file, "--sidecar").ok().err
    assert [f.read_text() for f in photo.parent.glob("*.txt")] == ["=1, not 2\n"]
