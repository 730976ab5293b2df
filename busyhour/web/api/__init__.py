"""The JSON API: its routes, its schemas, and the responses by subject."""
