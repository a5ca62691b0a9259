"""Landmarks: Pc and K points of an object whose box is known."""
