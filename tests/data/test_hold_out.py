"""The hold-out has about the share that was asked for, splits no scene, and leaves every class to learn."""

import io
import shutil
from collections import Counter

import numpy as np
import pytest
from dataset_files import write_folder
from PIL import Image
from tiny_detectors import tiny

import pydet
from pydet.data.hold_out import choose_held_out
from pydet.data.sequences import as_dataset


def scenery(seed, width=64):
    """As smooth as a photo."""
    coarse = np.random.default_rng(seed).integers(20, 230, (6, width // 10, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, 64), Image.Resampling.BICUBIC)


def with_noise(image, seed):
    return Image.fromarray(
        np.array(image) // 2 + np.random.default_rng(seed).integers(3, size=(64, 64, 3), dtype=np.uint8)
    )


def saved_again(image):
    image.resize((50, 50)).save(file := io.BytesIO(), "JPEG", quality=80)
    return Image.open(file)


def labelled(images, labels=None):
    labels = labels or [[0]] * len(images)
    samples = [
        pydet.Sample(image, [[9, 9, 40, 40]] * len(own), own)
        for image, own in zip(images, labels, strict=True)
    ]
    return as_dataset(
        samples, [str(label) for label in range(1 + max(max(own, default=0) for own in labels))]
    )


def held(images, labels=None, share=0.1):
    return sorted(choose_held_out(labelled(images, labels), share, ()))


def held_stems(root, share=0.25):
    data = pydet.read_dataset(root)
    return {data[index].image.stem for index in choose_held_out(data, share, ())}


@pytest.mark.parametrize(
    ("count", "share", "wanted"), [(9, 0.1, 0), (40, 0.1, 4), (40, 0.5, 20), (300, 0.1, 30)]
)
@pytest.mark.parametrize("first", [0, 1000, 2000])
def test_different_pictures_give_the_share(count, share, wanted, first):
    assert len(held([scenery(first + number) for number in range(count)], share=share)) == wanted


def test_new_names_move_nothing_and_a_new_picture_moves_at_most_one(tmp_path):
    before = held_stems(write_folder(tmp_path, range(100)))
    for path in list(tmp_path.glob("*")):
        path.rename(path.with_stem(f"old{path.stem}"))
    assert held_stems(tmp_path) == {f"old{stem}" for stem in before}
    assert len(held_stems(write_folder(tmp_path, ["new"])) ^ {f"old{stem}" for stem in before}) in (0, 2)


@pytest.mark.parametrize("clips", [4, 10, 30])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_frames_of_a_still_scene_stay_together(clips, is_shuffled):
    frames = np.random.default_rng(0).permutation(8 * clips) if is_shuffled else np.arange(8 * clips)
    chosen = held([with_noise(scenery(frame // 8), frame) for frame in frames])
    assert list(Counter(frames[chosen] // 8).values()) == [8] * max(1, clips // 10)


def test_the_frames_of_a_moving_camera_stay_together():
    frames = [scenery(clip, 200).crop((x, 0, x + 64, 64)) for clip in range(10) for x in range(0, 60, 2)]
    assert list(Counter(index // 30 for index in held(frames)).values()) == [30]


@pytest.mark.parametrize(
    "change",
    [
        saved_again,
        lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda image: image.rotate(90),
    ],
)
def test_a_changed_copy_stays_with_its_photo(change):
    photos = list(map(scenery, range(50)))
    assert list(Counter(index % 50 for index in held(photos + list(map(change, photos)))).values()) == [2] * 5


def test_of_one_long_scene_a_run_is_held_out():
    chosen = held([with_noise(scenery(0), frame) for frame in range(60)])
    assert chosen == list(range(chosen[0], chosen[0] + 6))


@pytest.mark.parametrize(
    "versions",
    [
        [f"p{{}}_jpg.rf.{digit * 32}" for digit in "123"],
        [f"p{{}}_jpg.rf.{'1' * 32}", f"p{{}}_jpg-rf-{'1' * 32}_jpg.rf.{'2' * 32}"],
    ],
)
def test_roboflows_versions_stay_together(tmp_path, versions):
    stems = held_stems(write_folder(tmp_path, [name.format(n) for name in versions for n in range(20)]))
    assert list(Counter(stem.split("_")[0] for stem in stems).values()) == [len(versions)] * 5


def test_copies_stay_together(tmp_path):
    write_folder(tmp_path, "abcdefghijkl")
    for copy in "bcd":
        shutil.copy(tmp_path / "a.png", tmp_path / f"{copy}.png")
    assert {len(held_stems(tmp_path, tenths / 10) & set("abcd")) for tenths in range(10)} == {0, 4}


def test_every_class_keeps_a_picture_and_the_hold_out_has_an_object():
    photos = list(map(scenery, range(40)))
    assert held(photos, [[label] for label in range(40)]) == []
    assert len({index // 2 for index in held(photos, [[index // 2] for index in range(40)], share=0.5)}) == 20
    assert len({0, 1} & set(held(photos, [[0], [0], *[[]] * 38]))) == 1


def test_only_a_hold_out_that_is_asked_for_may_take_a_class():
    data = labelled(list(map(scenery, range(10))), [[label] for label in range(10)])
    assert pydet.train(tiny("yolo", data.classes), data, epochs=1, workers=0).scores is None
    with pytest.warns(UserWarning, match="takes the only photo of some classes"):
        result = pydet.train(tiny("yolo", data.classes), data, epochs=1, workers=0, hold_out=0.2)
    assert result.scores.images == 2


def test_scoring_counts_the_pictures_that_look_like_training_pictures_and_drops_none(tmp_path, recwarn):
    photos, model = list(map(scenery, range(12))), tiny("yolo", ["0"])
    pydet.train(model, labelled(photos[:8]), epochs=1, workers=0)
    pydet.save(model, tmp_path / "m.safetensors")
    pydet.evaluate(model, labelled(photos[8:]))
    assert not [one for one in recwarn if "look like" in str(one.message)]
    for form in model, model.optimize(), pydet.load(tmp_path / "m.safetensors"):
        with pytest.warns(
            UserWarning, match="5 of the 9 pictures that are scored look like training pictures"
        ):
            assert pydet.evaluate(form, labelled(list(map(saved_again, photos[3:])))).images == 9


@pytest.mark.parametrize(("name", "split", "count"), [("bccd", "trainval", 292), ("chess", "train", 202)])
def test_pictures_that_all_look_much_alike_still_get_a_hold_out(data_dir, recwarn, name, split, count):
    data = pydet.read_dataset(data_dir / name, split)
    assert (len(data), len(choose_held_out(data, 0.1, ()))) == (count, pytest.approx(count / 10, abs=3))
