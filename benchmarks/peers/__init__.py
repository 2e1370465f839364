"""Postline beside Kafka Streams, Flink SQL and Quix Streams. docs/peers.md gives the method."""
