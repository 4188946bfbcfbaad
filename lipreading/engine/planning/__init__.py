"""Job planning: lists a corpus, joins it with the stored rows, and derives the work and the edits."""
