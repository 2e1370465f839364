"""What compiled code computes from values."""
