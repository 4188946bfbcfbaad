"""The files of a run directory, and the migration of their earlier formats. Importing it does not load TensorFlow."""
