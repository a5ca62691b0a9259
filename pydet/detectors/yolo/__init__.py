"""YOLO: one pass of a network predicts boxes and classes in every cell of a grid."""
