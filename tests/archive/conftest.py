import pytest
from archive.tools import picture


@pytest.fixture(autouse=True)
def _own_record(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CAPSIGHT_DATA", str(tmp_path_factory.mktemp("data")))


@pytest.fixture
def photo(tmp_path):
    picture().save(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"
