"""Visual inspection of a dataset: the interactive review page and contact sheets."""
