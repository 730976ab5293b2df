"""Conversion of a table of named columns to records."""
