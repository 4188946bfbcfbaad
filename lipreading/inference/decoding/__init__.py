"""Decoding of per-frame class scores into tokens and words."""
