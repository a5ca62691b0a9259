"""An operator's inputs, with the ways in which pydet and torchvision compute its result."""

from benchmarks.problems.base import Case, Entry, Problem
from benchmarks.problems.deformable import Deformable
from benchmarks.problems.iou import Iou, IouBackward
from benchmarks.problems.match import Match
from benchmarks.problems.merging import Merge
from benchmarks.problems.nms import Nms
from benchmarks.problems.pyramid import Pyramid
from benchmarks.problems.roi import Roi, RoiBackward
from benchmarks.problems.rotated import RotatedIou, RotatedNms
from benchmarks.problems.soft_nms import SoftNms

__all__ = [
    "Case",
    "Deformable",
    "Entry",
    "Iou",
    "IouBackward",
    "Match",
    "Merge",
    "Nms",
    "Problem",
    "Pyramid",
    "Roi",
    "RoiBackward",
    "RotatedIou",
    "RotatedNms",
    "SoftNms",
]
