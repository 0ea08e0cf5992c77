"""Reads: standings, listings, record scans and snapshots."""
