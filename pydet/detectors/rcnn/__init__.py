"""The two-stage detectors: R-CNN, Fast R-CNN and Faster R-CNN."""
