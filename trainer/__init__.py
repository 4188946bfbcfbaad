"""From a dataset to a trained lip reader. `trainer.api` is the Python interface."""
