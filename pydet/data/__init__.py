"""Reading pictures and class names, and fitting pictures to a network's input."""
