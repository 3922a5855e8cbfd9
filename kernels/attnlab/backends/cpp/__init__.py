"""C++ on the CPU: an optimised build to run, and a traced build to count."""
