import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import pydet
from benchmarks.selective_search import measure
from pydet import ops
from pydet.data.shapes import generate_shapes
from pydet.detectors.proposals import _search
from pydet.detectors.proposals import selective_search as cache
from pydet.detectors.proposals.selective_search import MODES, initial_segments

SAMPLE = generate_shapes(1, size=160, objects=(4, 4))[0]


def stripes(*colours):
    return np.repeat(np.array([colours], np.uint8), 40, axis=1).repeat(40, axis=0)


@pytest.mark.parametrize("mode", MODES)
def test_every_shape_is_proposed_and_no_box_twice(mode):
    boxes = pydet.selective_search(SAMPLE.image, mode)
    assert ops.box_iou(SAMPLE.boxes, boxes).amax(dim=1).min() > 0.7
    assert len(boxes.unique(dim=0)) == len(boxes)
    assert [0, 0, 160, 160] in boxes.tolist()


def test_similar_neighbours_merge_first():
    # With so large a scale, the blurred edges between the stripes are too small to stay segments.
    pixels = stripes((200, 0, 0), (200, 0, 90), (0, 90, 30))
    lefts_and_rights = np.round(_search.boxes(pixels, ["HSV"], [400], ["C"], 0, 1)[:, ::2] / 40)
    assert sorted(lefts_and_rights.tolist()) == [[0, 1], [0, 2], [0, 3], [1, 2], [2, 3]]


def test_segments_follow_the_edges_and_are_no_smaller_than_the_scale():
    segments = initial_segments(stripes((255, 0, 0), (0, 0, 255)), "single")
    assert len(np.unique(segments[:, :36])) == len(np.unique(segments[:, 44:])) == 1
    assert segments[0, 0] != segments[0, -1]
    assert np.bincount(initial_segments(Image.effect_noise((90, 70), 80), "single").ravel()).min() >= 100


def test_the_seed_changes_only_the_order_and_threads_change_nothing():
    pixels = np.asarray(SAMPLE.image)
    first, threaded, other = (
        _search.boxes(pixels, *MODES["fast"], *rest).tolist() for rest in ((0, 1), (0, 5), (1, 1))
    )
    assert first == threaded != other
    assert sorted(first) == sorted(other)


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (2, 2), (500_000, 1), (6000, 4000)])
def test_a_flat_grey_picture_of_any_size_is_one_region(size):
    assert pydet.selective_search(Image.new("L", size, 99)).tolist() == [[0, 0, *size]]


def test_a_large_picture_is_searched_small_and_answered_in_its_own_pixels():
    boxes = pydet.selective_search(SAMPLE.image.resize((1600, 1600)), "single", size=160)
    assert ops.box_iou(SAMPLE.boxes * 10, boxes).amax(dim=1).min() > 0.7


def test_python_runs_during_a_search():
    pixels, inside = np.asarray(Image.effect_noise((600, 600), 80).convert("RGB")), []
    started, seen = threading.Event(), []

    def search():
        started.set()
        inside.append(True)
        _search.boxes(pixels, *MODES["fast"], 0, 1)
        inside.clear()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # The thread now keeps the GIL unless it lets go by itself.
    try:
        thread = threading.Thread(target=search)
        thread.start()
        started.wait()
        seen += inside
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == [True]


@pytest.mark.parametrize("options", [{"mode": "best"}, {"seed": -1}, {"size": 0}])
def test_bad_options(options):
    with pytest.raises(pydet.InputError, match=f"{next(iter(options))} .*must be"):
        pydet.selective_search(SAMPLE.image, **options)


def test_the_cache_goes_by_content_and_settings_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("PYDET_CACHE", str(tmp_path))
    SAMPLE.image.save(tmp_path / "copy.png")
    expected = pydet.selective_search(SAMPLE.image, "single", size=99)
    for image in SAMPLE.image, tmp_path / "copy.png":
        assert torch.equal(cache.cached_search(image, "single", size=99), expected)
        (entry,) = cache.cache_folder().glob("proposals/*")
        entry.write_bytes(b"damaged")
    cache.cached_search(SAMPLE.image, "single", size=98)
    cache.cached_search(SAMPLE.image.rotate(90), "single", size=98)
    monkeypatch.setattr(cache, "selective_search", None)
    assert len(cache.cached_search(SAMPLE.image, "single", size=98)) > 4
    assert len(list(cache.cache_folder().glob("proposals/*"))) == 3


@pytest.mark.slow
def test_recall_and_overlap_reach_opencvs_on_real_pictures(data_dir):
    figures = measure({"fast": pydet.selective_search}, pydet.read_dataset(data_dir / "tiny_coco", "val"))[
        "fast"
    ]
    opencv = {"Recall, 1000": 0.655, "Overlap, 1000": 0.584, "Recall, 2000": 0.751, "Overlap, 2000": 0.634}
    assert all(figures[name] >= theirs for name, theirs in opencv.items()), figures
