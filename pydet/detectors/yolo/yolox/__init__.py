"""YOLOX (Ge et al., 2021): its network, and the detector that fine-tunes it."""
