"""Avro: one datum a message, after a registry's header or else bare."""
