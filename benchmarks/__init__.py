"""Measurements of speed, scale and quality. docs/performance.md says how to run them."""
