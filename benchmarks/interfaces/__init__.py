"""Benchmarks every command and Python call, on a small and a large input, against a baseline."""
