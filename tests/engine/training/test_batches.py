import pickle
from collections import namedtuple
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from tiny_detectors import CLASSES, shapes, tiny

import pydet
from pydet import YOLO
from pydet.data import training_set
from pydet.data.picture_cache import CachedPicture, PictureCache
from pydet.data.training_set import TrainingSet
from pydet.engine.training import batches as batching
from pydet.engine.training.batches import Batches
from pydet.media.images import read_image
from pydet.structures import Sample

Usage = namedtuple("Usage", "free")
DOCKERS_SHARED_MEMORY = 64 * 2**20


def batches_of(data, model=None, size=2):
    stage = (model or tiny("yolo")).stages()[-1]
    return Batches(data, stage.examples, stage.colour, size, (0, 0), range(size))


def first_two(batches, workers):
    stream = islice(batches.stream(0, lambda step: 0.0, workers, torch.device("cpu")), 2)
    return [(images, targets.boxes, targets.labels) for images, targets in stream]


@pytest.mark.parametrize("free", [0, DOCKERS_SHARED_MEMORY])
def test_workers_give_the_same_batches_with_and_without_shared_memory(free, monkeypatch):
    monkeypatch.setattr(batching.shutil, "disk_usage", lambda _: Usage(free))
    alone, shared = (first_two(batches_of(TrainingSet(shapes(6))), workers) for workers in (0, 2))
    torch.testing.assert_close(alone, shared, rtol=0, atol=0)


def test_the_large_presets_batch_is_bytes_and_keeps_out_of_dockers_shared_memory(monkeypatch):
    monkeypatch.setattr(batching.shutil, "disk_usage", lambda _: Usage(DOCKERS_SHARED_MEMORY))
    model = YOLO(CLASSES, "large", pretrained=False, backbone="test_resnet")
    batch = batches_of(TrainingSet(shapes(2)), model, model.settings.batch)[0, 0.0]
    assert (batch.images.dtype, batch.images.nbytes) == (torch.uint8, 16 * 3 * 640 * 640)
    assert batching._room_for_a_batch(workers=1) < batch.images.nbytes
    assert not any(isinstance(part, torch.Tensor) for part in batch.__reduce__()[1])
    assert torch.equal(pickle.loads(pickle.dumps(batch)).images, batch.images)


def test_what_a_worker_decodes_is_cached_for_all():
    data = TrainingSet(shapes(4))
    batches = batches_of(data)
    first_two(batches, workers=2)
    for index, sample in enumerate(data.samples):
        assert np.array_equal(data.cache.get(index, batches.examples.max_side).pixels, sample.image)


def filled(cache, count):
    for index in range(count):
        cache.put(index, 64, CachedPicture(np.full((4, 4, 3), index, np.uint8), (8, 8)))
    return {index: found.pixels.max() for index in range(count) if (found := cache.get(index, 64))}


def test_the_cache_keeps_the_first_pictures_that_fit_and_the_last_four():
    cache = PictureCache(9, budget=2 * 48)
    assert filled(cache, 9) == {index: index for index in (0, 1, 5, 6, 7, 8)}
    assert (cache.get(0, 64).original_size, cache.get(0, 32)) == ((8, 8), None)
    cache.sharers = 2  # Workers that are not forked get a part of the budget each.
    assert list(filled(pickle.loads(pickle.dumps(cache)), 9)) == [0, 5, 6, 7, 8]
    assert filled(PictureCache(9, budget=0), 9) == {}


@pytest.mark.parametrize("photos", [2, 50])
def test_tiles_decode_each_photo_once_an_epoch_even_beyond_the_cache(photos, monkeypatch):
    decoded, read = [], training_set.read_reduced
    monkeypatch.setattr(training_set, "CACHE_BYTES", 3 * 3 * 640**2)
    monkeypatch.setattr(training_set, "read_reduced", lambda *given: decoded.append(1) or read(*given))
    data = TrainingSet([pydet.Sample(np.zeros((640, 640, 3), np.uint8), [[9, 9, 20, 20]], [0])] * photos)
    (stage,) = pydet.YOLO(["dot"], pretrained=False, backbone="test_resnet", size=64, tile=128).stages()
    batches = Batches(data, stage.examples, 0, 4, (0, 0), range(4), stage.turns_in_a_row(data))
    for step in range(50):
        batches[step, 0.0]
    assert len(decoded) == min(photos, 50 * 4 // (640 // 128) ** 2)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_is_decoded_small_and_its_boxes_follow(orientation, tmp_path):
    picture, exif = Image.new("RGB", (1603, 1001)), Image.Exif()
    picture.paste("white", (400, 200, 1000, 600))
    exif[0x0112] = orientation
    picture.save(tmp_path / "large.jpg", exif=exif)
    box = read_image(tmp_path / "large.jpg").convert("L").point(lambda value: value > 127).getbbox()
    data = TrainingSet([Sample.of(tmp_path / "large.jpg", {"boxes": [box], "labels": [0]})])
    for _ in "decoded", "cached":
        sample = data.decoded(0, 200)
        seen = sample.image.convert("L").point(lambda value: value > 127).getbbox()
        assert 150 <= max(sample.image.size) <= 200
        assert sample.boxes[0].tolist() == pytest.approx(seen, abs=1)
