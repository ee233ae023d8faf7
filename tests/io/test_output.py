import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight.errors import CapsightError
from capsight.io.output import Output
from capsight.io.rows import Format, RowFormat, unguarded

COLUMNS = ["path", "caption", "confidence", "error"]
NAMES = ["a.jpg", '=b, "c".jpg', "line\nbreak\t.jpg", "caf\udce9.jpg", "猫.jpg"]


def run(file, form, names, broken=()):
    """The photos that this run had to do."""
    output = Output(file, RowFormat(form, COLUMNS), overwrite=False)
    lacking = [name for name in names if not output.has(Path(name))]
    with output.writing() as write:
        for name in lacking:
            result = {"error": "bad"} if name in broken else {"caption": "A, b.", "confidence": 0.5}
            write({"path": name, **result})
    return lacking


@pytest.fixture(autouse=True)
def _among_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        Path(name).touch()


@pytest.mark.parametrize("form", list(Format))
def test_a_run_cut_at_any_byte_goes_on_to_the_same_file(form):
    run(file := Path("out"), form, NAMES)
    whole = file.read_bytes()
    assert run(file, form, NAMES) == []
    first_row_end = whole.index(b"\n", len(RowFormat(form, COLUMNS).header)) + 1
    for cut in range(first_row_end, len(whole)):
        file.write_bytes(whole[:cut])
        run(file, form, NAMES)
        assert file.read_bytes() == whole, cut


@pytest.mark.parametrize("form", list(Format))
def test_a_photo_that_failed_is_tried_again(form):
    run(file := Path("out"), form, NAMES, broken=["a.jpg"])
    assert run(file, form, NAMES) == ["a.jpg"]
    assert b"bad" not in file.read_bytes()
    if form is Format.coco:
        assert len(json.loads(file.read_text())) == len(NAMES)


@pytest.mark.parametrize("form", list(Format))
@pytest.mark.parametrize("text", ["my notes", "my\tnotes\n", "a,b\n1,2\n", '[{"image_id": 1}]'])
def test_a_file_of_the_users_is_left_alone(form, text):
    (file := Path("out")).write_text(text)
    with pytest.raises(CapsightError, match="--overwrite"):
        run(file, form, NAMES)
    assert file.read_text() == text


def test_a_table_keeps_its_columns_whichever_model_goes_on_with_it():
    (file := Path("out")).write_text("path,caption,confidence,error\na.jpg,A.,0.5,\n")
    output = Output(file, RowFormat(Format.csv, [*COLUMNS, "text", "doubts"]), overwrite=False)
    with output.writing() as write:
        write({"path": "b.jpg", "caption": "B.", "confidence": 0.5, "text": "b"})
    assert file.read_text() == "path,caption,confidence,error\na.jpg,A.,0.5,\nb.jpg,B.,0.5,\n"


@given(st.text("=+-@\t\r' a,\""))
def test_a_cell_is_never_a_formula_and_reads_back(text):
    line = RowFormat(Format.csv, COLUMNS).line({"path": "a", "caption": text}, first=True)
    [[_, cell, _, _]] = csv.reader([line])
    assert not cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    assert unguarded(cell) == text
