"""Models in darknet's format: a .cfg, its .weights and its .names."""

from pydet.detectors.yolo.darknet.model import DarknetYOLO, load_darknet

__all__ = ["DarknetYOLO", "load_darknet"]
