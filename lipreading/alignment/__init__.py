"""Forced alignment of a reference text to audio, and transcription of recordings that have no text."""
