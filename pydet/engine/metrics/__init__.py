"""Average precision, as COCO and Pascal VOC define it, with intervals. Also thresholds and kinds of error."""
