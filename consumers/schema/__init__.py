"""Definitions of ids, times, values and output fields, shared by files, Kafka and Python."""
