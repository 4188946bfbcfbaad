"""Parsers for subtitles, transcripts and word timestamp files."""
