"""Text processing: labels, timestamps, languages and the reference text of a recording."""
