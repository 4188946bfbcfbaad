"""File suffixes and the size limit of reference texts. Listing a corpus imports these without loading the parsers."""

WORD_TIMESTAMP_SUFFIXES = (".textgrid", ".json")
TEXT_SUFFIXES = (*WORD_TIMESTAMP_SUFFIXES, ".srt", ".vtt", ".ass", ".ssa", ".txt")  # Most precise timing first.
MAX_TEXT_BYTES = 2**26
