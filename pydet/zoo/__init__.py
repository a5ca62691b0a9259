"""Models to files and back: checkpoints, published weights, Hugging Face and ONNX."""
