"""Real faults, on real servers, under load."""
