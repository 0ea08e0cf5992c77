"""Writes of scores: single rows, batches and arrays."""
