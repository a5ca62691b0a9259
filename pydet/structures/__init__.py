"""What goes into a detector, and what comes out."""

from pydet.structures.detections import Detections
from pydet.structures.sample import Sample
from pydet.structures.targets import Targets

__all__ = ["Detections", "Sample", "Targets"]
