"""Runs pydet's CUDA kernels on the CPU, under checkers. See docs/cuda-testing.md."""
