"""The incremental job engine: it diffs a corpus against a table, and runs a stage on what has changed."""
