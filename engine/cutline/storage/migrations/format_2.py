"""Converts the buckets of formats 1 and 2, which were hashes from encoded id to record, into pages."""

from collections.abc import Iterable

from cutline.storage.codec.pages import encode_page

#: A bucket's key ends in one letter and eight hexadecimal digits.
_NAME_BYTES = 9
_MAX_SHORT_ID_BYTES = 64


def list_hash_keys(page_key: bytes) -> tuple[bytes, bytes]:
    """Return the two hashes that a page replaces: one for ids of up to 64 bytes, and one for longer ids."""
    prefix, digits = page_key[:-_NAME_BYTES], page_key[1 - _NAME_BYTES :]
    return prefix + b"r" + digits, prefix + b"l" + digits


def get_hash_key(page_key: bytes, encoded_id: bytes) -> bytes:
    """Return the hash that holds a player's record until the page `page_key` exists."""
    return list_hash_keys(page_key)[len(encoded_id) > _MAX_SHORT_ID_BYTES]


def convert_bucket(flat_replies: Iterable[list[bytes]]) -> bytes:
    """Return the page for the HGETALL replies of a bucket's hashes. Records are unchanged."""
    return encode_page(pair for flat in flat_replies for pair in zip(flat[::2], flat[1::2], strict=True))
