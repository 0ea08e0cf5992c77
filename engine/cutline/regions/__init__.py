"""Replicates boards among regions, each of which has a complete, writable replica."""

from cutline.regions.relay import Relay

__all__ = ["Relay"]
