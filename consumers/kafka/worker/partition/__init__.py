"""The task of one partition, and the restore or warm start of its shard."""
