"""Inference with a trained model: word classification, sentence transcription and streaming recognition."""
