"""YOLO: a text file for each picture, and a data.yaml or darknet's .data for the classes and splits."""
