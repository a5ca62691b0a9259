"""From pictures to detections, for any model: batches, tiles, threads and ONNX Runtime."""
