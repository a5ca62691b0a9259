"""Average precision, as COCO and Pascal VOC define it. Each class is scored alone."""
