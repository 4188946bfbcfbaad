"""Word classification: the model predicts one class for each clip."""
