import shutil

import numpy as np
import pytest
import torch
from support import sample_photo

from capsight.vision.backbone import Backbone
from capsight.vision.cache import cached_features
from capsight.vision.preprocessing import Preprocessing


class Counting(Backbone):
    def __init__(self, seed=0, size=16):
        torch.manual_seed(seed)
        super().__init__(torch.nn.Conv2d(3, 2, 8, 8), Preprocessing(size=size))
        self.photos = 0

    def __call__(self, pixels):
        self.photos += len(pixels) if pixels.any() else 0
        return super().__call__(pixels)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPSIGHT_CACHE", str(tmp_path / "cache"))
    for number in range(5):
        sample_photo(variant=number).save(tmp_path / f"{number}.png")
    return sorted(tmp_path.glob("*.png"))


def computed(photos, **options):
    backbone = Counting(**options)
    features = cached_features(backbone, photos)
    count = backbone.photos
    direct = backbone(np.stack([backbone.preprocessing.pixels(photo) for photo in photos]))
    np.testing.assert_array_equal(features[:], direct)
    return count


def test_a_photo_is_computed_once_whatever_its_name(photos, tmp_path):
    assert computed(photos[:3]) == 3
    copy = shutil.copy(photos[0], tmp_path / "copy.png")
    assert computed([copy, *reversed(photos)]) == 2


def test_content_weights_preprocessing_and_precision_are_in_the_key(photos, monkeypatch):
    monkeypatch.setenv("CAPSIGHT_PRECISION", "float32")
    computed(photos)
    sample_photo("coffee").save(photos[0])
    assert computed(photos) == 1
    assert computed(photos, seed=1) == 5
    assert computed(photos, size=24) == 5
    monkeypatch.setenv("CAPSIGHT_PRECISION", "bfloat16")
    assert computed(photos) == 5


@pytest.mark.parametrize("name", ["keys", "features"])
def test_a_write_that_was_cut_short_loses_only_its_row(photos, name):
    file = cached_features(Counting(), photos).store.folder / name
    file.write_bytes(file.read_bytes()[:-3])
    assert computed(photos[::-1]) == 1
    assert computed(photos) == 0


def test_an_unreadable_photo_is_left_out(photos):
    photos[1].write_text("no photo")
    assert cached_features(Counting(), photos).readable.tolist() == [0, 2, 3, 4]
