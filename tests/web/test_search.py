import os
import shutil
import time

import httpx
import pytest
from support import sample_photo
from web_server import serving


@pytest.fixture(scope="module")
def served(tmp_path_factory, classic):
    folder = tmp_path_factory.mktemp("served")
    for name, subject in (("a", "chelsea"), (os.fsdecode(b"\xe9"), "coffee")):
        sample_photo(subject).save(folder / f"{name}.jpg")
    with serving(folder, "--model", classic) as url, httpx.Client(base_url=url, timeout=60) as api:
        yield folder, api


def test_it_finds_and_follows_the_folder(served):
    folder, api = served

    def paths(**search):
        return [match["path"] for match in api.post("/find", json=search).json()["matches"]]

    assert paths(query="coffee", top=1) == [str(folder / os.fsdecode(b"\xe9.jpg"))]
    assert paths(query="cat", before="2001") == []
    old, new = str(folder / "a.jpg"), str(shutil.copy(folder / "a.jpg", folder / "b.jpg"))
    assert any(time.sleep(0.1) or new in paths(query="cat") for _ in range(100))
    assert paths(like=old)[0] == new
    assert api.post("/duplicates").json() == {"groups": [[old, new]]}
    os.remove(new)  # noqa: PTH107
    assert new not in paths(query="cat")


def test_it_reads_no_other_photo_and_answers_no_other_site(served, tmp_path):
    folder, api = served
    sample_photo().save(tmp_path / "a.jpg")
    for like in (tmp_path / "a.jpg", folder / ".." / tmp_path.name / "a.jpg", "", "\0"):
        assert api.post("/find", json={"like": str(like)}).status_code == 404
    for headers in ({"Origin": "http://other.test"}, {"Host": "other.test"}):
        assert api.post("/find", json={"query": "cat"}, headers=headers).status_code == 403
    assert api.post("/find", json={"query": "cat", "after": "May"}).status_code == 400
    assert api.post("/find", json={"query": "cat", "top": 10**6}).status_code == 422
