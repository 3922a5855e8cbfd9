"""Assignment 11: merging states, and decoding from a contiguous and a paged cache."""
