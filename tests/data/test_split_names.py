"""Splits are found as people name them."""

import json

import pytest
from dataset_files import coco_document, contents, picture, write, write_folder

from pydet import read_dataset
from pydet.data.split_names import role

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BOX = ("cat", 10, 20, 50, 80)


def roles(root):
    return {
        sample.image.stem: next(filter(None, map(role, sample.splits)), None) for sample in read_dataset(root)
    }


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("train", "train2017 Training trainset myTrain TrainImages imgs_train VisDrone2019-DET-train"),
        ("trainval", "trainval train_val train+valid"),
        ("val", "valid valset validation_data minival dev"),
        ("test", "test-dev testdata Testing_Set eval holdout"),
        (None, "interval latest strain valve pretrain device train_test_split"),
    ],
)
def test_the_roles_of_names(expected, names):
    assert {name: role(name) for name in names.split()} == dict.fromkeys(names.split(), expected)


@pytest.mark.parametrize(
    "folders",
    [
        {"training_data/train": "train", "training_data/val": "val", "training_data/test": "test"},
        {"test_project/trainset": "train", "test_project/testset": "test"},
        {"train_val_test/cars_train": "train", "train_val_test/cars_test": "test"},
        {"train/train": "train", "train/val": "val", "test/test": "test"},
        {"train/test_tubes": "train", "train/train_tickets": "train", "test/train": "test"},
        {"train_station": None, "bus_station": None},
        {"photos": None, "my_test": "test"},
    ],
)
def test_folders(tmp_path, folders):
    for number, folder in enumerate(folders):
        write_folder(tmp_path / folder, [number])
    assert roles(tmp_path) == {str(number): split for number, split in enumerate(folders.values())}


@pytest.mark.parametrize(
    "text",
    [
        "filename,class,xmin,ymin,xmax,ymax,split\na.jpg,cat,1,1,9,9,train\nb.jpg,cat,1,1,9,9,test",
        "Stage,filename,class,xmin,ymin,xmax,ymax\nTRAINING,a.jpg,train,1,1,9,9\nTEST,b.jpg,train,1,1,9,9",
        "filename,class,xmin,ymin,xmax,ymax,is_test\na.jpg,cat,1,1,9,9,False\nb.jpg,cat,1,1,9,9,True",
        "a.jpg,1,1,9,9,cat,train\nb.jpg,1,1,9,9,cat,test",
    ],
)
def test_a_column_counts_for_more_than_the_files_name(tmp_path, text):
    picture(tmp_path / "a.jpg"), picture(tmp_path / "b.jpg")
    write(tmp_path / "train_labels.csv", text)
    assert roles(tmp_path) == {"a": "train", "b": "test"}


def test_one_table_for_pictures_in_the_folders_of_splits(tmp_path):
    picture(tmp_path / "train/a.jpg"), picture(tmp_path / "test/b.jpg")
    write(tmp_path / "all_labels.csv", "a.jpg,1,1,9,9,cat\nb.jpg,1,1,9,9,cat")
    assert roles(tmp_path) == {"a": "train", "b": "test"}


def test_label_files_under_a_folder_that_sounds_like_a_split(tmp_path):
    for stem, split in ("a", "train"), ("b", "val"):
        picture(tmp_path / f"training/images/{stem}.jpg")
        write(tmp_path / f"training/cars_{split}.json", json.dumps(coco_document({stem: [BOX]})))
    assert roles(tmp_path) == {"a": "train", "b": "val"}


def test_lists_with_affixes(tmp_path):
    write_folder(tmp_path / "data", "ab")
    write(tmp_path / "2007_train.txt", "/home/x/data/a.png\n")
    write(tmp_path / "test_list.txt", "b\n")
    write(tmp_path / "training_notes.txt", "Use a low rate.\n")
    assert roles(tmp_path) == {"a": "train", "b": "test"}


def test_the_pictures_own_names(tmp_path):
    assert roles(write_folder(tmp_path, ["train_1", "test2"])) == {"train_1": "train", "test2": "test"}


@pytest.mark.parametrize("lists", [("set_a", "set_b"), ("train", "test")])
@pytest.mark.parametrize("given", ["", "obj.data"])
def test_darknets_data_file(tmp_path, lists, given):
    for stem, name in zip("ab", lists, strict=True):
        picture(tmp_path / f"obj/{stem}.jpg")
        write(tmp_path / f"obj/{stem}.txt", "0 0.5 0.5 0.2 0.2\n")
        write(tmp_path / f"{name}.txt", f"data/obj/{stem}.jpg\n")
    write(tmp_path / "obj.names", "glove\n")
    write(tmp_path / "coco.names", "person\n")
    text = "classes = 1\ntrain = data/{}.txt\nvalid=data/{}.txt\nnames = data/obj.names\n"
    write(tmp_path / "obj.data", text.format(*lists))
    assert roles(tmp_path / given) == {"a": "train", "b": "val"}
    assert contents(read_dataset(tmp_path / given, "val")) == {"b": [("glove", 80, 40, 120, 60)]}


def test_a_yaml_from_another_machine_that_leaves_a_split_out(tmp_path):
    write(
        tmp_path / "data.yaml",
        "path: /Users/x/project/data\ntrain: Train/Images\nval: val/images\nnames: [key]",
    )
    for split in "train", "val", "test":
        picture(tmp_path / f"data/{split}/images/{split[:2]}.jpg")
        write(tmp_path / f"data/{split}/labels/{split[:2]}.txt", "0 0.5 0.5 0.2 0.2\n")
    assert roles(tmp_path) == {"tr": "train", "va": "val", "te": "test"}
