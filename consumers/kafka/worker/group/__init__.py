"""A worker's Kafka session: group membership and transactions."""
