"""What runs a model over a dataset: `metrics` scores it, and `training` trains it."""
