"""General-purpose helpers with no knowledge of videos, tables or models."""
