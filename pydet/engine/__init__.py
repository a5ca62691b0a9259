"""Training, evaluation and export. Nothing here knows a detector by name."""
