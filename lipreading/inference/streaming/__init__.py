"""Recognition of words in continuous video, as its frames arrive."""
