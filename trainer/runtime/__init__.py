"""Process-level setup for TensorFlow: dependencies, environment variables, CUDA libraries, malloc and signals."""
