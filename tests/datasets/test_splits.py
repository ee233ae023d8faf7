from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight.datasets.splits import held_out, held_out_photos, splits_of


@given(st.lists(st.text(), min_size=2, unique=True))
def test_a_held_out_split_is_never_empty_or_everything(names):
    chosen = held_out(names, most=1000)
    assert 0 < len(chosen) < len(names)
    assert chosen == held_out(reversed(names), most=1000)


def chosen_of(names, root="data"):
    photos = held_out_photos({Path(root, name): None for name in names}, most=1000)
    return {photo.relative_to(root).as_posix() for photo in photos}


@pytest.mark.parametrize("views", [1, 2, 3, 10])
def test_names_that_recur_in_every_folder_still_give_a_tenth(views):
    names = [f"sku{sku}/view{view}.jpg" for sku in range(100) for view in range(views)]
    chosen = chosen_of(names)
    assert len(chosen) == len(names) // 10
    assert len({Path(name).name for name in chosen}) == views
    assert chosen == chosen_of(names, "/somewhere/else")


@pytest.mark.parametrize(
    "names",
    [
        [f"{number % 3}/{number}.jpg" for number in range(25)],
        [f"{card}/IMG_{number}.jpg" for card in "abc" for number in range(200)],
        [f"{number}/{number % 95}.jpg" for number in range(100)],
    ],
)
def test_names_decide_wherever_they_give_a_fair_sample(names):
    """A stopped run resumes only on the split that it began with."""
    by_name = held_out((Path(name).name for name in names), most=1000)
    assert chosen_of(names) == {name for name in names if Path(name).name in by_name}


@pytest.mark.parametrize(
    "expected",
    [
        {"10_test tube": None},
        {"10_test": None},
        {"10_test tube": None, "5_toy train": None, "3_dev_kit": None},
        {"blood_test": None, "xray": None},
        {"driving test": None, "train station": None, "dogs": None},
        {"test tube": None},
        {"my training set": "train", "new test photos": "test"},
        {"train": "train", "test tubes": None, "Test Set": "test", "jars": None},
        {"1_train": "train", "2_val": "val", "3_test": "test"},
        {"red shoes": None, "red shoes val": "val"},
        {"cats": None, "val2017": "val", "images/test": "test"},
        {"train": "train", "test_hard": "test", "extra": None},
        {"coco_karpathy_test": "test"},
        {"test-00000-of-00001-9f3c1a2b": "test", "extra": None},
    ],
    ids=", ".join,
)
def test_a_splits_word_in_a_subject_makes_no_split(expected):
    found = splits_of({Path(name): Path(name).parts for name in expected})
    assert {part.as_posix(): split for part, split in found.items()} == expected
