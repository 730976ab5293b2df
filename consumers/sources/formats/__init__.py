"""Decoding of file formats to tables of named columns."""
