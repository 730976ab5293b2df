"""Decodes a partition's messages into records and dead letters."""
