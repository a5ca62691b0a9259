"""Validation never overlaps training, and is never the test split unless asked."""

from functools import partial

import pytest
from dataset_files import contents, picture, write, write_coco, write_csv, write_folder, write_voc, write_yolo
from PIL import Image

from pydet import InputError, read_dataset, write_dataset
from pydet.data.hold_out import choose_held_out
from pydet.data.reading import Contents
from pydet.data.splits import for_scoring, for_training


def pictures(stems):
    return {stem: [("cat", 1, 1, 9, 9)] for stem in stems}


@pytest.fixture
def voc(tmp_path):
    splits = {"train": "ab", "val": "cd", "trainval": "abcd", "test": "ef"}
    write(tmp_path / "ImageSets/Main/cat_val.txt", "c  1\nd -1\n")
    write(tmp_path / "ImageSets/Segmentation/val.txt", "a\n")
    return write_voc(tmp_path, {split: pictures(stems) for split, stems in splits.items()})


def stems(data):
    return "".join(sample.image.stem[0] for sample in data) or None


def divided(data, split=None, val_split=None, val=None, trained_on=(), fraction=0):
    hold_out = partial(choose_held_out, share=fraction, trained_on=trained_on)
    return for_training(data, val, split, val_split, trained_on, hold_out)


def chosen(root, split=None, val_split=None):
    """The same from the shell, which reads only what it needs, and from Python."""
    sources = Contents(root, None, None, False), read_dataset(root)
    shell, python = ([stems(part) for part in divided(data, split, val_split)[:2]] for data in sources)
    assert shell == python
    return shell


def fingerprints(data):
    return {fingerprint for fingerprint, *_ in data.identities}


def test_the_default_pair(voc):
    assert chosen(voc) == ["ab", "cd"]


def test_a_validation_split_inside_the_training_one_is_used_only_if_asked(voc):
    assert chosen(voc, "trainval") == ["abcd", None]
    with pytest.warns(UserWarning, match="2 pictures are not used in training.* are in val"):
        assert chosen(voc, "trainval", "val") == ["ab", "cd"]
    with pytest.raises(InputError, match="every training picture is also in val"):
        chosen(voc, "val", "val")


def test_the_test_split_validates_only_if_asked(tmp_path):
    write_csv(tmp_path, {"all": pictures("abcd"), "test": pictures("cd")})
    assert chosen(tmp_path) == ["ab", None]
    assert chosen(tmp_path, val_split="test") == ["ab", "cd"]


def test_pictures_in_no_split_are_trained_on_and_counted(voc):
    write_voc(voc, {"other": pictures("g")})
    (voc / "ImageSets/Main/other.txt").unlink()
    with pytest.warns(UserWarning, match="1 pictures are not in any split, so they are trained on"):
        assert chosen(voc) == ["abg", "cd"]
    assert chosen(voc, "train") == ["ab", "cd"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "csv"])
def test_joined_datasets_train_alike_once_saved(tmp_path, format):
    for folder, names in {"old/train": "ab", "old/test": "cd", "new": "ef"}.items():
        write_folder(tmp_path / folder, names)
    both = read_dataset(tmp_path / "old") + read_dataset(tmp_path / "new")
    write_dataset(both, tmp_path / "both", format)
    assert stems(divided(both).train) == "".join(sorted(chosen(tmp_path / "both")[0])) == "abef"


@pytest.mark.parametrize("name", ["black_rot", "side_mirror", "ct_contrast", "cam1_aug", "p - Copy"])
def test_a_name_is_no_evidence(tmp_path, name):
    write_folder(tmp_path / "train", [f"{name}_{number}" for number in range(5)])
    write_folder(tmp_path / "test", [f"{name}_7", name.split("_")[0], f"{name}_1_jpg.rf.{'1' * 32}"])
    assert len(divided(read_dataset(tmp_path)).train) == 5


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


def test_a_test_picture_is_not_trained_on_under_another_name_or_format(tmp_path):
    write_folder(tmp_path / "train", "abc")
    write_folder(tmp_path / "test", "xy")
    Image.open(tmp_path / "train/b.png").save(tmp_path / "test/x.png", "BMP")
    with pytest.warns(UserWarning, match="1 pictures are not used in training.* are in test"):
        assert chosen(tmp_path) == ["ac", None]
    assert chosen(tmp_path, "train") == ["abc", None]


def test_versions_of_a_validation_photo_are_not_trained_on(tmp_path):
    write_folder(tmp_path / "train", [f"{name}_jpg.rf.{'1' * 32}" for name in "abc"])
    write_folder(tmp_path / "valid", [f"{name}_jpg.rf.{'2' * 32}" for name in "cd"])
    with pytest.warns(UserWarning, match="1 pictures are not used in training.* are in valid"):
        assert chosen(tmp_path) == ["ab", "cd"]


def test_a_slice_or_a_split_that_was_read_alone_is_taken_as_given(voc):
    data = read_dataset(voc)
    assert [sample.splits for sample in data[::4]] == [{"train", "trainval"}, {"test"}]
    assert stems(divided(data[3:]).train) == stems(for_scoring(data[3:], None, ()).data) == "def"
    assert stems(divided(read_dataset(voc, "test")).train) == "ef"


def test_joined_datasets_each_keep_their_splits(voc, tmp_path_factory):
    other = read_dataset(write_folder(tmp_path_factory.mktemp("other"), "uvwxyz", "dog"))
    train, val, held_out = divided(read_dataset(voc) + other, fraction=0.3)
    assert (stems(train)[:2], stems(val)) == ("ab", "cd" + stems(held_out))
    assert sorted(stems(train)[2:] + stems(held_out)) == list("uvwxyz")
    assert [val.classes[sample.labels[0]] for sample in val[1:3]] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("trained_on", "scored", "left_out"),
    [("", "cd", 0), ("abc", "d", 1), ("abcd", "ef", 0), ("bcdef", "a", 5)],
)
def test_scoring_takes_the_first_split_with_new_pictures(voc, trained_on, scored, left_out):
    data = read_dataset(voc)
    known = fingerprints(data.subset(["abcdef".index(stem) for stem in trained_on]))
    for source in data, Contents(voc, None, None, False):
        scoring = for_scoring(source, None, known)
        assert (stems(scoring.data), scoring.left_out) == (scored, left_out)


def test_a_new_version_of_a_training_photo_is_not_scored(tmp_path):
    known = fingerprints(read_dataset(write_folder(tmp_path, [f"a_jpg.rf.{'1' * 32}"])))
    data = read_dataset(write_folder(tmp_path, [f"a_jpg.rf.{'2' * 32}", "b"]))
    assert stems(for_scoring(data, None, known).data) == "b"


def test_what_an_earlier_run_trained_on_does_not_validate(voc):
    data = read_dataset(voc)
    with pytest.warns(UserWarning, match="1 pictures of val are used in training"):
        assert stems(divided(data, trained_on=fingerprints(data[:3])).val) == "d"
    assert stems(divided(data[:], trained_on=fingerprints(data[:5]), fraction=0.9).val) == "f"


@pytest.mark.parametrize("name", ["bccd", "chess"])
def test_no_test_picture_of_a_public_dataset_is_trained_or_validated_on(data_dir, recwarn, name):
    train, val, _ = divided(read_dataset(data_dir / name))
    assert (len(train), len(val)) == {"bccd": (205, 87), "chess": (202, 58)}[name]
    assert fingerprints(train + val).isdisjoint(fingerprints(read_dataset(data_dir / name, "test")))
