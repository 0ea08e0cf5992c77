"""Loads staged files into a board: sorted, resumable from checkpoints, and directly where possible."""
