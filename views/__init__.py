"""The view language and the engine that runs it. No I/O and no clock."""
