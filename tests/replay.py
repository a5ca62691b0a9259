"""A detector that says what a test wants it to."""

import torch

from pydet import Detections
from pydet.detectors import Detector
from pydet.transforms.resizing import InputFormat


class Replay(Detector):
    """Answers with stored detections. A sample's image is their key."""

    def __init__(self, classes, stored):
        super().__init__(classes, InputFormat((1, 1)))
        self.stored = stored

    def detect(self, images, **limits):
        raise NotImplementedError

    def predict_samples(self, samples, **limits):
        return [self.stored[sample.image] for sample in samples]


def found(*rows):
    """From rows of x1, y1, x2, y2, score and label."""
    table = torch.tensor(rows, dtype=torch.float64).view(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].long())
