"""Assignment 01: strides, layouts and shared KV heads."""
