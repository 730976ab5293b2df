"""The regime stage: the CF-tree, feature weights and weighted fuzzy c-means."""
