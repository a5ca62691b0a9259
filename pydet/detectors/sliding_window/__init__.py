"""Sliding windows: a classifier, asked about every window of an image pyramid."""
