"""Few-shot phrase recognition: the stored form of a profile, and template matching on per-frame embeddings."""
