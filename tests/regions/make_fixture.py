"""Writes `version-0.2.0.json`: three regions in an outage, with changes on the way and overrides pending.

Run it with version 0.2.0 of the package, and the URLs of three empty servers as its arguments.
"""

import json
import sys
from pathlib import Path

import redis
from cutline.regions.copies import Copy

import cutline
from cutline.regions.route import Route

REGIONS = ["east", "west", "south"]


def list_commands(client, key):
    """The commands that recreate a key, without its name."""
    match client.type(key):
        case b"string":
            return [[b"SET", client.get(key)]]
        case b"hash":
            return [[b"HSET", *pair] for pair in client.hgetall(key).items()]
        case b"set":
            return [[b"SADD", *client.smembers(key)]]
        case b"zset":
            pairs = client.zrange(key, 0, -1, withscores=True)
            return [[b"ZADD", repr(score).encode(), member] for member, score in pairs]
    return [[b"XADD", entry_id, b"e", fields[b"e"]] for entry_id, fields in client.xrange(key)]


def main():
    urls = dict(zip(REGIONS, sys.argv[1:], strict=True))
    dbs = {name: cutline.connect(url, region=name) for name, url in urls.items()}
    options = {"keep": "sum", "regions": REGIONS, "segments": ["team"], "sketches": ["bands"]}
    east, west, south = (db.create_board("arena", **options) for db in dbs.values())

    def replicate(source, target):
        Route(*(Copy.open(name, dbs[name], "arena") for name in (source, target))).drain()

    east.submit("set", 1, segments={"team": "Red"})
    for player in ("moved", "cleared"):
        east.submit(player, 1, segments={"team": "Yellow"})
    east.submit_many({"removed": 1, "banned": 1, "erased": 1})
    replicate("east", "west")
    east.set("set", 90)
    east.move("moved", {"team": "Blue"})
    east.move("cleared", {"team": None})
    east.remove("removed")
    east.ban("banned")
    dbs["east"].erase("erased")
    replicate("east", "south")
    south.submit("set", 5)
    west.submit_many({"set": 10, "removed": 10, "banned": 10, "erased": 10, "plain": 10})
    for board in (east, west):
        board.submit("retried", 3, idempotency_key="key")
    fixture = {}
    for name, url in urls.items():
        client = redis.Redis.from_url(url)
        fixture[name] = [
            [
                command.decode(),
                key.decode().removeprefix("cutline"),
                *(argument.hex() for argument in arguments),
            ]
            for key in sorted(client.keys())
            for command, *arguments in list_commands(client, key)
        ]
    Path(__file__).with_name("version-0.2.0.json").write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
