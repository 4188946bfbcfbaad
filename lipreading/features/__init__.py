"""Extracts cubes from videos, for datasets, inference and streaming."""
