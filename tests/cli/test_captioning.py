import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from support import SUBJECTS, capsight, make_coco, sample_photo, spawn

import capsight as package


@pytest.fixture
def album(tmp_path):
    (tmp_path / "album/deep").mkdir(parents=True)
    sample_photo("chelsea", 100).save(tmp_path / "album/cat.JPG")
    sample_photo("rocket", 100).save(tmp_path / "album/deep/000000000042.png")
    return tmp_path / "album"


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "capsight", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "caption" in done.stdout
    assert " torch" not in done.stderr


def test_a_trained_model_describes_new_photos(classic, album):
    results = package.load(classic).caption([album / "cat.JPG", sample_photo("coffee", 100), "no"])
    expected = [f"{SUBJECTS[name].capitalize()}." for name in ("chelsea", "coffee")]
    assert [result.caption for result in results] == [*expected, None]
    assert 0 < results[0].confidence <= 1
    assert results[2].error


def test_the_four_formats_agree_and_a_bad_photo_stops_nothing(classic, album):
    (album / "broken.jpg").write_text("<html>")
    runs = {
        form: capsight("caption", album, "--model", classic, "--format", form)
        for form in ("text", "jsonl", "csv", "coco")
    }
    assert all(run.status == 1 and "broken.jpg" in run.err for run in runs.values())
    broken, *good = runs["jsonl"].rows()
    assert list(broken) == ["path", "error"]
    assert [list(row) for row in good] == [["path", "caption", "confidence"]] * 2
    assert runs["text"].out == "".join(f"{row['path']}\t{row['caption']}\n" for row in good)
    table = list(csv.DictReader(io.StringIO(runs["csv"].out)))
    assert [row["caption"] for row in table] == ["", *(row["caption"] for row in good)]
    assert [row["image_id"] for row in json.loads(runs["coco"].out)] == ["cat.JPG", 42]


@pytest.mark.parametrize("form", ["jsonl", "coco"])
def test_score_of_the_output_equals_evaluate(classic, coco, tmp_path, form):
    scores = capsight("evaluate", coco, "--model", classic, "--split", "dev", "--json").json()
    assert scores["cider"] > 2 * scores["constant"]["cider"]
    assert (scores["count"], scores["distinct"]) == (8, 50)
    output = tmp_path / "results"
    capsight("caption", coco / "val", "--model", classic, "--format", form, "--output", output).ok()
    rescored = capsight("score", output, coco / "annotations/captions_val.json", "--json").json()
    assert rescored["cider"] == pytest.approx(scores["cider"])


def test_the_report_puts_the_worst_first_and_keeps_text_as_text(classic, tmp_path):
    data = make_coco(tmp_path / "data", [("val", 1)])
    file = data / "annotations/captions_val.json"
    file.write_text(file.read_text().replace(SUBJECTS["rocket"], "<script>x</script>"))
    command = ["evaluate", data, "--model", classic, "--html", tmp_path / "page.html"]
    capsight(*command).ok()
    page = (tmp_path / "page.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page.split("<article>")[1]
    capsight(*command).refused("--overwrite")


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda f: (f / "config.json").unlink(), "config.json is missing"),
        (lambda f: (f / "model.safetensors").unlink(), "model.safetensors is missing"),
        (lambda f: (f / "vocabulary.json").unlink(), "vocabulary.json is missing"),
        (lambda f: (f / "vocabulary.json").write_text('["a"]'), "does not belong"),
        (lambda f: os.truncate(f / "model.safetensors", 5000), "is damaged"),
        (lambda f: (f / "config.json").write_text("{"), "config.json"),
        (lambda f: edit_config(f, architecture={"hidden_size": 8}), "does not fit"),
        (lambda f: edit_config(f, format_version=99), "Upgrade"),
        (lambda f: edit_config(f, kind="other"), "cannot caption"),
        (shutil.rmtree, "no such model folder"),
    ],
)
def test_a_damaged_model_folder_is_refused(classic, album, tmp_path, damage, words):
    damage(folder := shutil.copytree(classic, tmp_path / "model"))
    capsight("caption", album, "--model", folder).refused(folder, words)


def test_training_keeps_a_model_that_exists(classic, coco):
    capsight("train", coco, "--out", classic).refused("already holds a model")


def test_a_backbone_that_cannot_be_downloaded_says_how_to_supply_it(classic, album, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "CAPSIGHT_MODELS": ""}
    process = spawn("caption", album, "--model", classic, env=offline)
    _, message = process.communicate()
    assert process.returncode == 2
    assert "tiny/resnet" in message
    assert "CAPSIGHT_MODELS" in message
