"""Fuzzy c-means, its feature weights and its validity indices."""
