"""Searches raw keys: for those that outlive their boards, and for data that should be erased."""

from compression import zstd
from fnmatch import fnmatchcase

import redis

import cutline
from cutline.ops.segments.parts import ZSTD_MAGIC
from support.pages import PAGE_PATTERN, decode_page

#: These keys belong to the database and not to a board: its bans, its erased players, the journal workers to
#: notify of erasures, and its leases, which the promoter deletes only after they expire.
PERSISTENT_KEY_SUFFIXES = tuple(
    b"{catalog}" + name
    for name in (b"bans", b"remote_bans", b"banning", b"erased", b"erasures", b"journals", b"leases")
)


def connect_raw(url):
    client = redis.Redis.from_url(url)
    if client.info("cluster")["cluster_enabled"]:
        client.close()
        return redis.RedisCluster.from_url(url)
    return client


def _flatten_reply(reply):
    if isinstance(reply, dict):
        reply = list(reply.items())
    if isinstance(reply, list | tuple | set):
        return [item for each in reply for item in _flatten_reply(each)]
    if not isinstance(reply, bytes):
        return []
    # The long parts of segments are stored compressed.
    return [zstd.decompress(reply) if reply.startswith(ZSTD_MAGIC) else reply]


def find_keys_containing(url, prefix, *patterns):
    """Return the keys under `prefix` whose name or content contains one of the byte strings `patterns`."""
    with connect_raw(url) as raw:

        def read_string(key):
            # A page packs its ids, so a substring search finds them only after decoding.
            value = raw.get(key) or b""
            return [value, decode_page(value)] if fnmatchcase(key, f"*:{PAGE_PATTERN}".encode()) else value

        readers = {
            b"string": read_string,
            b"hash": raw.hgetall,
            b"set": raw.smembers,
            b"zset": lambda key: raw.zrange(key, 0, -1),
            b"list": lambda key: raw.lrange(key, 0, -1),
            b"stream": raw.xrange,
        }
        return sorted(
            key
            for key in raw.scan_iter(f"{prefix}:*", count=10_000)
            if any(
                pattern in item
                # DUMP reads the module types.
                for item in [key, *_flatten_reply(readers.get(raw.type(key), raw.dump)(key))]
                for pattern in patterns
            )
        )


def find_leaked_keys(url, prefix):
    """Drop every board under the prefix, and return the keys that are left and will never expire."""
    with cutline.connect(url, prefix=prefix) as db, connect_raw(url) as raw:
        for name in db.boards():
            db.drop_board(name, discard=True)
        db.promote(seconds=10)
        keys = list(raw.scan_iter(f"{prefix}:{{*", count=10_000))
        leaked = [key for key in keys if raw.ttl(key) == -1 and not key.endswith(PERSISTENT_KEY_SUFFIXES)]
        for key in keys:
            raw.unlink(key)
    return leaked
