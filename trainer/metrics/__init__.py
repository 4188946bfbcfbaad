"""Metrics and statistical tests, as functions of plain sequences and arrays."""
