"""Self-supervised learning: predicts the audio units of each frame from the lips."""
