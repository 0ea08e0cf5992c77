"""Copies, exports and restores of whole boards and periods."""
