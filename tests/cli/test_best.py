"""Preset `best`, `explain` and `label`, through the command."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from support import SUBJECTS, capsight, sample_photo

import capsight as package
from capsight.captioning import occlusion
from capsight.captioning.loading import load_pipeline

SMALL_BACKBONE = ["--backbone", "timm/resnet18.a1_in1k"]
LANGUAGES = {
    "chelsea": "Eine Katze, 3,5 kg schwer, döst vor der Tür!",
    "coffee": "فنجان قهوة على صحن صغير.",
    "rocket": "一枚火箭矗立在黄昏的发射台上。",
    "astronaut": " ".join(f"Item {n} is NASA-grade." for n in range(25)),  # A hundred words.
}


def sidecars(folder, captions_of, count):
    folder.mkdir()
    for subject, captions in captions_of.items():
        for variant in range(count):
            sample_photo(subject, variant).save(folder / f"{subject}{variant}.jpg")
            (folder / f"{subject}{variant}.txt").write_text(captions, encoding="utf-8")
    return folder


def captions(model, subjects):
    results = package.load(model).caption([sample_photo(subject, 100) for subject in subjects])
    return [result.caption for result in results]


def history(model):
    return [json.loads(line) for line in (model / "metrics.jsonl").read_text().splitlines()]


def test_the_default_preset_learns_and_calibrates_itself(best):
    assert captions(best, SUBJECTS) == list(SUBJECTS.values())
    config = json.loads((best / "config.json").read_text())
    assert config["kind"] == "best"
    assert config["confidence"] != [1, 0]


def test_any_script_and_length_comes_back_as_written(tmp_path):
    data, out = sidecars(tmp_path / "data", LANGUAGES, 6), tmp_path / "model"
    trained = capsight("train", data, "--out", out, "--epochs", 36, *SMALL_BACKBONE).ok()
    assert "training photos, expect" in trained.err
    assert "validation_loss" in history(out)[0]  # With one reference, CIDEr is no guide.
    assert captions(out, LANGUAGES) == list(LANGUAGES.values())
    scores = capsight("evaluate", data, "--model", out, "--split", "train", "--json").json()
    assert scores["bleu4"] > 90


def test_starting_from_ones_own_model_learns_new_words(best, tmp_path):
    renamed = {"chelsea": "a zorblax looks ahead", "coffee": SUBJECTS["coffee"]}
    data, out = sidecars(tmp_path / "data", renamed, 6), tmp_path / "model"
    flags = ["--start-from", best, "--bridge", "patches", "--epochs", 20]
    capsight("train", data, "--out", out, *flags).ok()
    assert captions(out, renamed) == list(renamed.values())
    capsight("train", data, "--out", out, "--resume", "--bridge", "queries").refused("bridge")


def test_self_critical_epochs_and_reranking_follow_where_cider_suits(tmp_path):
    two = {subject: f"{text}\nthere {text} today" for subject, text in SUBJECTS.items()}
    data, out = tmp_path / "data", tmp_path / "model"
    data.mkdir()
    for split in ("train", "val"):
        sidecars(data / split, two, 5)
    flags = ["--bridge", "queries", "--epochs", 16, *SMALL_BACKBONE]
    capsight("train", data, "--out", out, *flags).ok()
    first, *_, last = history(out)
    assert last["loss"] < 0.01 < first["loss"]  # Advantages centre the loss on zero.
    assert last["cider"] > 2 * first["cider"]

    capsight("export", "--model", out, "--out", tmp_path / "export").ok()
    for model in (out, tmp_path / "export"):
        assert load_pipeline(model).captioner.decoder.index


@pytest.mark.parametrize("name", ["classic", "best"])
def test_explain_draws_any_model(name, request, tmp_path):
    sample_photo("coffee", 100).save(photo := tmp_path / "photo.jpg")
    command = ["explain", photo, "--model", request.getfixturevalue(name), "--out"]
    assert "coffee" in capsight(*command, tmp_path / "why.png").ok().out
    assert Image.open(tmp_path / "why.png").width > 500
    capsight(*command, tmp_path / "why.png").refused("--overwrite")


@pytest.mark.parametrize("corner", [(0, 0), (1, 1)])
def test_the_shading_follows_the_thing_that_is_named(corner):
    pipeline, photo = load_pipeline(None), Image.new("RGB", (224, 224), "tan")
    photo.paste(sample_photo(size=(112, 112)), tuple(112 * side for side in corner))
    found = occlusion.explain(pipeline.captioner, photo)
    [shading, *_] = (
        m for w, m in zip(found.words, found.maps, strict=True) if w in ("cat", "kitten")
    )
    assert tuple(np.array(np.unravel_index(shading.argmax(), shading.shape)) > 3) == corner


def test_a_teacher_labels_a_data_set_and_keeps_corrections(tmp_path):
    (album := tmp_path / "album").mkdir()
    sample_photo(size=(320, 240)).save(album / "a.jpg")
    (album / "broken.jpg").write_text("?")
    command = ["label", album, "--out", table := album / "labels.csv", "--max-tokens", 16]
    assert capsight(*command).status == 1
    good, broken = csv.DictReader(table.open())
    assert "cat" in good["caption"]
    assert good["source"].startswith("model-labelled")
    assert broken["error"]

    table.write_text(table.read_text().replace("cat", "lynx"))
    (album / "broken.jpg").unlink()
    capsight(*command).ok()
    [record] = capsight("data", album, "--records").ok().rows()
    assert "lynx" in record["captions"][0]
    capsight(*command, "--overwrite", "--teacher", album).refused("cannot be loaded as a teacher")
    assert "lynx" in table.read_text()
