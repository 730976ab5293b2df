"""The ingest stage: converts records to batches of closed hours."""
