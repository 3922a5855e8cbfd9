"""Counts what a kernel does to memory, by running it on instrumented loads and stores."""
