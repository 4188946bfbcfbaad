"""Audio analysis: voice activity detection and loudness."""
