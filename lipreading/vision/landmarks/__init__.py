"""Face detectors and landmark models, behind the `FaceLandmarker` protocol."""
