"""Protobuf: one message a record, after a registry's header and message indexes or else bare."""
