"""Data quality checks and statistics of datasets and tables."""
