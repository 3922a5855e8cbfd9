"""Assignment 09: flash attention in CUDA."""
