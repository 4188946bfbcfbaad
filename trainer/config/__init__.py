"""The options of `train` and the training recipe. This package imports neither TensorFlow nor Keras."""
