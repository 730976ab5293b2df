"""BIRCH: the CF-tree and its later phases."""
