"""The runtimes that load and execute a stored model."""
