"""The client interface on librdkafka, through confluent-kafka."""
