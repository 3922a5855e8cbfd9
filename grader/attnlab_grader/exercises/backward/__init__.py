"""Assignment 15: the backward pass."""
