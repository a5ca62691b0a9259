"""Regions that may hold an object, found without a network."""
