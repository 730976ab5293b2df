"""Runs a shard for each measure and partition, behind the interface of a single shard."""
