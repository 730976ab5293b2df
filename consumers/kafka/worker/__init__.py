"""The worker: consumes its assigned partitions, updates their shards and commits the output."""
