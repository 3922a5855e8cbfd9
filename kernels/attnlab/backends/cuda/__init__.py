"""CUDA: built by nvcc for a GPU, and for the emulator to count."""
