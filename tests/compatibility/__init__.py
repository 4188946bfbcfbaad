"""Tests that the files written by each release still open, and that the stored formats do not change."""
