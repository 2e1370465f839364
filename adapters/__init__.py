"""Sources, sinks and formats. Arrow in, Arrow out; nothing here knows of the daemon."""
