from capsight.datasets.classes import read_examples


def test_classes_of_folders_whose_photos_share_a_name(tmp_path):
    for label in ("test tube", "toy train", "jar", "@Recycle", "@eaDir"):
        for number in range(20):
            (tmp_path / label / str(number)).mkdir(parents=True)
            (tmp_path / label / str(number) / "image.jpg").touch()
    splits = read_examples(tmp_path)
    assert {name: len(split) for name, split in splits.items()} == {"train": 54, "val": 6}
    assert splits["val"].classes() == ["jar", "test tube", "toy train"]
