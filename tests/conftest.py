import os
from pathlib import Path

import pytest
from hypothesis import settings
from support import capsight, make_coco

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["CAPSIGHT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["CAPSIGHT_DATA"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data sets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def coco(tmp_path_factory):
    return make_coco(tmp_path_factory.mktemp("coco"))


@pytest.fixture(scope="session")
def classic(coco, tmp_path_factory):
    """A `classic` model that has learnt to tell the sample photos apart."""
    out = tmp_path_factory.mktemp("classic") / "model"
    capsight("train", coco, "--out", out, "--preset", "classic", "--epochs", 12).ok()
    return out


@pytest.fixture(scope="session")
def best(coco, tmp_path_factory):
    """Likewise a `best` model, with the bridge that has the most to go wrong."""
    out = tmp_path_factory.mktemp("best") / "model"
    capsight("train", coco, "--out", out, "--bridge", "capsules", "--epochs", 20).ok()
    return out
