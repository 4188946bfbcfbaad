"""The batch jobs `align`, `extract` and `predict --table`. Each is a config, a stage for the engine and a result."""
