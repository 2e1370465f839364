"""The data folder: its identity, the log and snapshots. Everything here blocks, so it runs off the event loop."""
