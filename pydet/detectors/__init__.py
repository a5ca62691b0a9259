"""The detectors, and the base class that gives each of them `predict`."""

from pydet.detectors.base import Detector

__all__ = ["Detector"]
