"""Data augmentation that runs on the training device. It is part of the training step, not of the saved model."""
