"""Kafka input and output: the worker, the publisher and the viewer's reader."""
