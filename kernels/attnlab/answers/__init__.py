"""The teaching kernels, which are the answer key."""
