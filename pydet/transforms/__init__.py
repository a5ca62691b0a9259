"""From pixels to a network's input: resizing, augmentation and crops."""
