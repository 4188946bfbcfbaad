"""Extracts mouth ROIs from talking-face videos into Parquet. `lipreading.api` is the Python interface."""
