"""The commands that the trainer adds to `lipreading`. They import TensorFlow only when they run."""
