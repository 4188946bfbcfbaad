"""The task-independent parts of `evaluate`. Each task supplies an `Evaluator`."""
