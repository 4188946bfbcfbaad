"""Reads frames at 25 fps, and audio, from video files, image sequences, arrays and cameras."""
