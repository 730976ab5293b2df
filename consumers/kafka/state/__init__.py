"""Checkpoints and snapshots in Kafka."""
