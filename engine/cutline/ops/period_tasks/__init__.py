"""Short maintenance steps on a period. Readers and writers also run them, so no daemon is required."""
