"""The numbers by which the compiled ops know their modes.

Use them as `_codes.PLAIN`: TorchScript takes a module's attribute for a constant, but not a bare global.
"""

# The last three are for pairs only: the shared area over that of the smaller, the first or the second box.
PLAIN, GENERALIZED, DISTANCE, COMPLETE, SMALLER, FIRST, SECOND = range(7)
PAIR_KINDS = ("iou", "giou", "diou", "ciou", "smaller", "first")

# Each is known by its position. The kernels take the formats up to "cxcywhr", the first rotated one.
FORMATS = ("xyxy", "xywh", "cxcywh", "cxcywhr", "xywhr", "xyxyxyxy")
ROTATED = FORMATS.index("cxcywhr")
OVERLAPS = ("iou", "diou", "smaller")
