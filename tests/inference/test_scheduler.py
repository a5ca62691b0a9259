"""How an optimized model uses its threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest
import torch
from tiny_detectors import assert_same_detections, shapes, stored

import pydet
from pydet.inference.onnx_runtime import Graph
from pydet.media.sources import is_live

SAMPLES = list(shapes(9, (1, 2)))
IMAGES = [sample.image for sample in SAMPLES]


def on_threads(threads, kind="darknet"):
    torch.set_num_threads(threads)
    return pydet.load(stored(kind)).optimize()


@pytest.fixture
def runs(monkeypatch):
    """For the runs of a graph: whether it was in the main thread, and torch's and the runtime's threads."""
    noted, run = set(), Graph.__call__

    def noting(graph, batch):
        threads = torch.get_num_threads(), graph.session.get_session_options().intra_op_num_threads
        noted.add((threading.current_thread() is threading.main_thread(), *threads))
        return run(graph, batch)

    monkeypatch.setattr(Graph, "__call__", noting)
    return noted


@pytest.mark.parametrize("kind", ["darknet", "faster-rcnn"])
def test_many_pictures_go_side_by_side_and_a_live_source_gets_all_threads(kind, runs):
    fast = on_threads(2, kind)
    side_by_side = fast.predict(IMAGES, conf=0.05)
    assert runs == {(False, 1, 1)}
    runs.clear()
    for found, wanted in zip(side_by_side, fast.stream(iter(IMAGES), conf=0.05), strict=True):
        assert_same_detections(found, wanted)
    assert runs == {(True, 1, 2)}


def test_scoring_keeps_torch_to_one_thread_too(runs):
    on_threads(2).predict_samples(SAMPLES[:1])
    assert (runs, torch.get_num_threads()) == ({(True, 1, 2)}, 2)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("read_ahead", "most"), [(None, 10), (True, 18)])
def test_an_endless_source_is_read_only_a_little_ahead_and_only_if_allowed(threads, read_ahead, most):
    numbers, before = count(), threading.active_count()
    stream = on_threads(threads).stream((IMAGES[0] for _ in numbers), read_ahead=read_ahead)
    assert len(list(islice(stream, 10))) == 10
    assert (10 < next(numbers) <= most) if read_ahead else (next(numbers) == most)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == threads
    del stream
    assert threading.active_count() == before


@pytest.mark.parametrize("threads", [1, 2])
def test_the_pictures_before_an_unreadable_one_get_their_results(threads, tmp_path):
    stream = on_threads(threads).stream([*IMAGES[:7], tmp_path / "missing.jpg", *IMAGES])
    assert len(list(islice(stream, 7))) == 7
    with pytest.raises(pydet.InputError, match=r"missing\.jpg"):
        next(stream)


def test_what_counts_as_live():
    assert all(map(is_live, ["camera:0", ["a.jpg", "/dev/video1"], iter(["a.jpg"])]))
    assert not any(map(is_live, ["photos", ["a.jpg", "b.mp4"], np.zeros((2, 8, 8, 3)), IMAGES[0]]))
