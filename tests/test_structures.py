from dataclasses import replace
from pathlib import Path

import pytest
import torch

from pydet import Detections
from pydet.structures.detections import Frame

FOUND = Detections(
    boxes=torch.arange(12.0).view(3, 4),
    scores=torch.tensor([0.9, 0.4, 0.6]),
    labels=torch.tensor([1, 0, 7]),
    classes=("cat", "dog"),
    keypoints=torch.arange(6.0).view(3, 1, 2),
)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (FOUND.scores > 0.5, [0, 2]),
        (FOUND.scores > 1, []),
        (slice(1, None), [1, 2]),
        (-1, [2]),
        ([2, 0], [2, 0]),
    ],
)
def test_indexing_selects_the_same_rows_of_everything(index, rows):
    chosen = FOUND[index]
    assert (len(chosen), chosen.classes) == (len(rows), FOUND.classes)
    for name in "boxes", "scores", "labels", "keypoints":
        assert torch.equal(getattr(chosen, name), getattr(FOUND, name)[rows])


def test_iteration_and_names():
    assert [each.names for each in FOUND] == [["dog"], ["cat"], ["7"]]


def test_moving_to_a_device():
    moved = FOUND.to("meta")
    assert all(part.is_meta for part in (moved.boxes, moved.scores, moved.labels, moved.keypoints))


@pytest.mark.parametrize(
    "wrong",
    [
        {"boxes": torch.zeros(3, 5)},
        {"scores": torch.zeros(2)},
        {"labels": torch.zeros(3)},
        {"keypoints": torch.zeros(3, 1, 3)},
    ],
)
def test_parts_that_do_not_fit_are_named(wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} must (be|have shape)"):
        Detections(**vars(FOUND) | wrong)


def test_a_result_as_plain_values():
    row = {"label": "dog", "score": 0.9, "box": [0, 1, 2, 3], "keypoints": [[0, 1]]}
    assert FOUND[0].to_dict() == {"source": None, "detections": [row]}
    in_video = replace(FOUND[:0], source=Path("a.mp4"), frame=Frame(None, 5, 0.2, 0.04))
    assert in_video.to_dict() == {"source": "a.mp4", "frame": 5, "time": 0.2, "detections": []}


def test_a_result_prints_as_a_table_of_limited_length():
    found = replace(FOUND[:2], keypoints=None, source=Path("a.jpg"))
    assert repr(found).splitlines() == [
        "2 detections in a.jpg",
        "  class  score   x1   y1   x2   y2",
        "    dog   0.90  0.0  1.0  2.0  3.0",
        "    cat   0.40  4.0  5.0  6.0  7.0",
    ]
    assert repr(found[:0]) == "0 detections in a.jpg"
    title, _, *rows = repr(Detections.cat([found] * 50)).splitlines()
    assert (title, len(rows)) == ("100 detections, of which the first 20 are", 20)


def test_printed_names_stay_text():
    found = replace(FOUND, classes=("<b>", "\x1b[2J"), source=Path("<i>.jpg"))
    assert "\x1b" not in repr(found)
    assert all(f"&lt;{tag}&gt;" in found._repr_html_() for tag in "bi")
