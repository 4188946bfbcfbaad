"""The input pipeline from shards to batches of uint8 cubes: row selection, shuffling, sharding by rank, and reading."""
