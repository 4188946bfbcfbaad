"""The clip selection of `extract`: --words, --min-clips and split assignment."""
