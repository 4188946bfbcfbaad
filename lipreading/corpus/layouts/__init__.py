"""Directory layouts of corpora. To add one, define a `Layout` in a new module and list it in `registry.LAYOUTS`."""
