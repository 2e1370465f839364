"""The HTTP API, and the client that the command line uses."""
