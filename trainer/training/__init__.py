"""`lipreading train`: plans a run, trains it with checkpoints, and calibrates the final model."""
