"""Converts directories, manifests and alignment tables to `Clip` records."""
