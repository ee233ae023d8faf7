import pytest
from drawings import lettering
from support import sample_photo


@pytest.fixture(scope="session")
def lexicon(observer):
    return observer.lexicon


@pytest.fixture(scope="session")
def cat():
    return sample_photo(size=(320, 240))


@pytest.fixture(scope="session")
def coffee():
    return sample_photo("coffee", size=(320, 240))


@pytest.fixture(scope="session")
def sign():
    return lettering(("Harbour Bakery", 64))
