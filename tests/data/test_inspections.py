import os

import pytest
from dataset_files import picture, write_voc

import pydet
from pydet.data import inspections


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """The files that were decoded, starting from an empty cache."""
    monkeypatch.setenv("PYDET_CACHE", str(tmp_path / "cache"))
    files, inspect = [], inspections.inspect_image
    monkeypatch.setattr(inspections, "inspect_image", lambda file: files.append(file.name) or inspect(file))
    return files


def facts(folder):
    data = pydet.read_dataset(folder)
    return [(sample.size, sample.boxes.tolist()) for sample in data], data.identities


def test_a_second_reading_decodes_nothing_and_gives_the_same(tmp_path, decoded):
    first = facts(write_voc(tmp_path / "data"))
    assert len(decoded) == 4
    assert (facts(tmp_path / "data"), len(decoded)) == (first, 4)


def test_damage_is_noticed_in_a_file_of_the_same_size_and_time(tmp_path, decoded):
    facts(write_voc(tmp_path / "data"))
    file = tmp_path / "data/JPEGImages/a.jpg"
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"a\.jpg: not an image"):
            assert len(pydet.read_dataset(tmp_path / "data")) == 3


def test_a_file_that_changes_while_it_is_read_is_not_remembered(tmp_path, decoded, monkeypatch):
    file, inspect = picture(tmp_path / "a.png", (20, 10)), inspections.inspect_image
    with monkeypatch.context() as patch:
        patch.setattr(inspections, "inspect_image", lambda file: inspect(picture(file, (30, 10))))
        assert inspections.inspect_files([file])[0].size == (30, 10)
    assert inspections.inspect_files([picture(file, (20, 10))])[0].size == (20, 10)


def test_only_the_latest_pictures_are_kept(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(inspections, "_MOST_PICTURES", 2)
    for name in "abcbca":
        inspections.inspect_files([picture(tmp_path / f"{name}.png")])
    assert decoded == ["a.png", "b.png", "c.png", "a.png"]


@pytest.mark.parametrize("obstacle", ["cache", "cache/inspections"])
def test_a_cache_that_is_unusable_or_damaged_changes_no_result(tmp_path, decoded, obstacle):
    (tmp_path / obstacle).parent.mkdir(exist_ok=True)
    (tmp_path / obstacle).write_text("cut short")
    assert facts(write_voc(tmp_path / "data")) == facts(tmp_path / "data")
    assert len(decoded) == (8 if obstacle == "cache" else 4)
