"""DETR and its successors, with the networks and losses of Hugging Face's transformers."""
