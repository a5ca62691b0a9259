"""The numbers by which the compiled ops know their modes.

Use them as `_codes.PLAIN`: TorchScript takes a module's attribute for a constant, but not a bare global.
"""

PLAIN, GENERALIZED, DISTANCE, COMPLETE = range(4)

# Each is known by its position. The kernels take the formats up to "cxcywhr", the first rotated one.
FORMATS = ("xyxy", "xywh", "cxcywh", "cxcywhr", "xywhr", "xyxyxyxy")
ROTATED = FORMATS.index("cxcywhr")
OVERLAPS = ("iou", "diou", "smaller")
