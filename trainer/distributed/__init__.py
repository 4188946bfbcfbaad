"""Data-parallel training over several devices and workers: cluster discovery, collectives and device selection."""
