"""Defaults that `--help` shows, in a module without imports."""

DEFAULT_LISTEN_SECONDS = 120  # Duration of a split's videos on which `evaluate` runs keyword spotting.
