"""What each kernel should compute, in float64 NumPy."""
