"""Sentence transcription: the model predicts one token or the blank for each frame."""
