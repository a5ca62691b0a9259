"""Validation never overlaps training, and is never the test split unless asked."""

import shutil

import pytest
from dataset_files import contents, picture, write, write_coco, write_csv, write_voc, write_yolo

from pydet import InputError, read_dataset
from pydet.data.reading import read_for_training
from pydet.data.splits import hold_out, role, without


def pictures(stems):
    return {stem: [("cat", 1, 1, 9, 9)] for stem in stems}


@pytest.fixture
def voc(tmp_path):
    splits = {"train": "ab", "val": "cd", "trainval": "abcd", "test": "ef"}
    write(tmp_path / "ImageSets/Main/cat_val.txt", "c  1\nd -1\n")
    write(tmp_path / "ImageSets/Segmentation/val.txt", "a\n")
    return write_voc(tmp_path, {split: pictures(stems) for split, stems in splits.items()})


def chosen(root, split=None, val_split=None):
    return [
        data and "".join(contents(data)) for data in read_for_training(root, split, val_split, None, False)
    ]


def test_the_default_pair(voc):
    assert chosen(voc) == ["ab", "cd"]


def test_a_validation_split_inside_the_training_one_is_used_only_if_asked(voc):
    assert chosen(voc, "trainval") == ["abcd", None]
    with pytest.warns(UserWarning, match="2 pictures are in val, and are not trained on"):
        assert chosen(voc, "trainval", "val") == ["ab", "cd"]
    with pytest.raises(InputError, match="every picture to train on is also in val"):
        chosen(voc, "val", "val")


def test_the_test_split_validates_only_if_asked(tmp_path):
    write_csv(tmp_path, {"all": pictures("abcd"), "test": pictures("cd")})
    assert chosen(tmp_path) == ["ab", None]
    assert chosen(tmp_path, val_split="test") == ["ab", "cd"]


def test_pictures_in_no_split_are_not_dropped_in_silence(voc):
    write_voc(voc, {"other": pictures("g")})
    (voc / "ImageSets/Main/other.txt").unlink()
    with pytest.warns(UserWarning, match="1 pictures are in no split"):
        assert chosen(voc) == ["ab", "cd"]


def test_a_missing_picture_is_not_taken_from_another_split(tmp_path):
    write_coco(tmp_path, {"train": pictures("12"), "val": pictures("1")})
    (tmp_path / "train2017/1.jpg").unlink()
    with pytest.warns(UserWarning, match=r"there is no picture '1\.jpg'"):
        assert list(contents(read_dataset(tmp_path, "train"))) == ["2"]


def test_a_written_path_counts_for_more_than_the_label_files_split(tmp_path):
    wanted, _ = (picture(tmp_path / folder / "a.jpg") for folder in ("train", "val"))
    write(tmp_path / "val_labels.csv", "train/a.jpg,1,1,9,9,cat")
    assert read_dataset(tmp_path, "val")[0].image == wanted


def test_a_yolo_split_whose_folder_is_missing_does_not_become_all_the_pictures(tmp_path):
    description = write_yolo(tmp_path) / "data.yaml"
    write(description, description.read_text("utf-8") + "test: test/images\n")
    with pytest.raises(InputError, match="no split named 'test'"):
        read_dataset(tmp_path, "test")


def test_an_unknown_split_lists_the_known_ones(voc):
    with pytest.raises(InputError, match="no split named 'dev'; its splits are test, train, trainval, val"):
        read_dataset(voc, "dev")


def test_names_of_splits():
    names = "train2017", "Training", "trainval", "valid", "test-dev", "interval", "latest", "strain"
    assert list(map(role, names)) == ["train", "train", "trainval", "val", "test", None, None, None]


def test_a_held_out_part_is_seeded_and_keeps_copies_together(tmp_path):
    write_csv(tmp_path, {"train": pictures("abcdefghijkl")})
    for copy in "bcd":
        shutil.copy(tmp_path / "images/a.jpg", tmp_path / f"images/{copy}.jpg")
    data = read_dataset(tmp_path)
    parts = [[set(contents(part)) for part in hold_out(data, 0.4, seed)] for seed in (*range(8), 0)]
    assert parts[0] == parts[-1] != parts[1]
    for rest, held in parts:
        assert sorted([*rest, *held]) == list("abcdefghijkl")
        assert len(held & set("abcd")) in (0, 4)
    assert "".join(contents(without(data[1:6], data[:1]))) == "ef"
