import pytest
from support import sample_photo

from capsight.site.page import Page


@pytest.fixture(autouse=True)
def _own_record(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CAPSIGHT_DATA", str(tmp_path_factory.mktemp("data")))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with `cat.png` and `cup.png`."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.chdir(folder)
    sample_photo("chelsea").save("cat.png")
    sample_photo("coffee").save("cup.png")
    return folder


@pytest.fixture
def put(folder):
    def put(name, content):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return put


@pytest.fixture
def filled(tmp_path):
    """A page's content, with one text for each image that lacked one."""

    def filled(name, content, alt="ALT"):
        is_text = isinstance(content, str)
        page = Page(tmp_path / name, content.encode() if is_text else content)
        new = page.change(dict.fromkeys(page.missing, alt)).new
        return new.decode() if is_text else new

    return filled
