"""The execution backends, which run the engine's functions in this process or on Spark."""
