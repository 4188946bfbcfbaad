"""Template-based face tracking, with scheduled detection and landmark drift correction."""
