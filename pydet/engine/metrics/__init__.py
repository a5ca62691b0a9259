"""Average precision, as COCO and Pascal VOC define it. Also thresholds, and kinds of error."""
