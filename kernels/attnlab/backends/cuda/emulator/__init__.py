"""Runs CUDA C++ on the CPU, finds its bugs, and counts what a profiler would."""
