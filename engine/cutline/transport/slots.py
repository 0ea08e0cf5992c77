"""Builds a key that hashes to a given cluster slot."""

from binascii import crc_hqx
from functools import cache

from cutline.transport.redispy import SLOTS


@cache
def _find_hash_tag(slot: int) -> bytes:
    pairs = (number.to_bytes(2) for number in range(1 << 16))
    return next(tag for tag in pairs if crc_hqx(tag, 0) % SLOTS == slot and b"}" not in tag)


def build_key_in_slot(prefix: bytes, slot: int) -> bytes:
    """Return a key under `prefix` that hashes to `slot` and never stores data."""
    return b"%s:{%s}" % (prefix, _find_hash_tag(slot))
