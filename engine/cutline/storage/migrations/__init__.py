"""Readers of earlier storage formats. No other package depends on an earlier format."""
