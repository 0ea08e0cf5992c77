"""Rewrites boards as format 2 stored their records, so that a test can migrate a board of any shape."""

import json
from collections import defaultdict

from support.pages import PAGE_PATTERN, decode_page

_MAX_SHORT_ID_BYTES = 64


def list_old_hashes(raw, prefix):
    """Return the keys of the record hashes under `prefix`. An untracked board keeps one in every format."""
    return list(raw.scan_iter(f"{prefix}:*:[rl]{PAGE_PATTERN[1:]}", count=10_000))


def downgrade_boards(raw, prefix):
    """Replace every page under `prefix` with hashes, and mark the states and definitions as format 2."""
    pipeline = raw.pipeline(transaction=False)
    for key in raw.scan_iter(f"{prefix}:*:{PAGE_PATTERN}", count=10_000):
        hashes = defaultdict(dict)
        for encoded_id, record in decode_page(raw.get(key)).items():
            letter = b"l" if len(encoded_id) > _MAX_SHORT_ID_BYTES else b"r"
            hashes[key[:-9] + letter + key[-8:]][encoded_id] = record
        for hash_key, records in hashes.items():
            pipeline.hset(hash_key, mapping=records)
        pipeline.delete(key)
    for key in raw.scan_iter(f"{prefix}:*:state", count=10_000):
        pipeline.setrange(key, 0, b"\x02")
    catalog_key = f"{prefix}:{{catalog}}boards"
    for name, definition in raw.hgetall(catalog_key).items():
        pipeline.hset(catalog_key, name, json.dumps(json.loads(definition) | {"format": 2}))
    pipeline.execute()
