"""Synthetic talking faces for `demo`, `doctor` and the tests."""
