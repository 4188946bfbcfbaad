"""The formats of the three stored tables: cubes, word alignments and predictions."""
