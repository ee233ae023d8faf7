import pytest
from support import sample_photo
from web_server import serving


@pytest.fixture(scope="package")
def address():
    with serving("--model", "quick") as address:
        yield address


@pytest.fixture(scope="package")
def guarded():
    limits = "--api-key", "sesame", "--max-upload", 1, "--max-queue", 2
    with serving("--model", "quick", *limits) as address:
        yield address


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for subject in ("chelsea", "coffee", "rocket"):
        sample_photo(subject, size=(320, 240)).save(folder / f"{subject}.jpg")
    return sorted(folder.iterdir())
