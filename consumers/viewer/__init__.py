"""Stores the results of all shards, from Kafka topics or from a local shard."""
