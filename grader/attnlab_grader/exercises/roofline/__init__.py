"""Assignment 03: counting FLOPs and bytes, and reaching the roofs."""
