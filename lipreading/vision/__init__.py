"""Face detection, face tracking, mouth ROI extraction and lip motion analysis."""
