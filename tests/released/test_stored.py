"""What release 0.1.0 stored must open, and give the answers that it gave then."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from support import capsight, make_coco

import capsight as package

ANSWERS = json.loads((Path(__file__).parent / "answers.json").read_text())


def assert_answers(model, expected, tolerance, speed="normal"):
    loaded, photos = package.load(model, speed=speed), [answer["path"] for answer in expected]
    if "label" in expected[0]:
        results = loaded.predict(photos)
    else:
        results = loaded.caption(photos, keywords=expected[0]["keywords"] is not None)
    for result, answer in zip(results, expected, strict=True):
        close = answer | {"confidence": pytest.approx(answer["confidence"], abs=tolerance)}
        assert {key: asdict(result)[key] for key in answer} == close


@pytest.fixture(autouse=True)
def _beside_the_models(released, monkeypatch):
    monkeypatch.chdir(released)
    monkeypatch.setenv("CAPSIGHT_PRECISION", "float32")


@pytest.mark.parametrize("name", ANSWERS)
def test_a_folder_gives_its_answers(name):
    int8 = json.loads(Path(name, "config.json").read_text()).get("int8")
    assert_answers(name, ANSWERS[name], 0.03 if int8 else 0.002)


def test_the_text_model_runs_from_graphs_that_are_written_without_torch():
    assert_answers("text", ANSWERS["text"], 0.03, speed="fast")


def test_a_stopped_run_goes_on_with_its_own_data_alone(tmp_path):
    out = shutil.copytree("stopped", tmp_path / "model")
    other = make_coco(tmp_path / "other", [("train", 5), ("val", 4)])
    capsight("train", other, "--out", out, "--resume").refused("other data")
    resumed = capsight("train", "coco", "--out", out, "--resume").ok()
    assert "Epoch 1/" not in resumed.err
    first, ours, theirs = (
        [json.loads(line)["loss"] for line in Path(run, "metrics.jsonl").read_text().splitlines()]
        for run in ("stopped", out, "best")
    )
    assert ours[:1] == first
    assert ours[1] == pytest.approx(theirs[1], rel=0.2)  # Dropout draws differently by CPU.
    assert len(ours) == len(theirs)
