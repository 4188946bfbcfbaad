"""Access to local paths and URLs, with one backend class for each scheme."""
