"""The trace in CUDA."""
