"""Exports a run as a TFLite model."""
