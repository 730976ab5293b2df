"""The task that reads all shards' evidence, and writes the incidents and alarms topics."""
