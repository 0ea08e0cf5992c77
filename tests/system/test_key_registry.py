"""Every stored key is declared in `key_registry`, and the declarations are true."""

import uuid
from unittest.mock import patch

import pytest

import cutline
from cutline import Entry
from cutline.archive import archive, restore
from cutline.client.backend import get_backend
from cutline.files import import_file
from cutline.http.rate_limit import _count_writes
from cutline.http.settings import WriteRate
from cutline.journal import Journal
from cutline.ops.core.rows import rows_from_ids
from cutline.ops.period_tasks import promoter
from cutline.regions import Relay
from cutline.regions.seed import Seeder
from cutline.server import find_module
from cutline.storage.key_registry import KEYS, Erase, Scope, Seed, find_key_spec, select_keys
from support.leaks import connect_raw, find_keys_containing
from support.servers import RedisServer

PREFIX = "registry"
PLAYERS = [f"player-{index}" for index in range(700)] + ["player-" + "long" * 20, str(uuid.UUID(int=7))]
SEGMENTED = {"segments": "country", "periods": ["all", "yearly"], "exact": 5, "shards": 2}


def find_spec(key):
    return find_key_spec(PREFIX.encode(), key)


def build_entries():
    return [Entry(x, index % 97, segments={"country": index % 3}) for index, x in enumerate(PLAYERS)]


def use_single_region_features(db, directory):
    board = db.create_board("arena", keep="sum", journal=True, **SEGMENTED)
    board.submit_many(build_entries())
    board.submit("player-1", 1, idempotency_key="match-1")
    board.move("player-2", {"country": "FR"})
    board.period("all").submit("player-2", 1, segments={"country": "DE"})
    (directory / "scores.csv").write_text("player,score\nplayer-3,5\n")
    import_file(db, "arena", directory / "scores.csv")
    board.standing("player-4", max_age=60)
    board.ban("player-5")
    db.ban("player-6")
    db.set_profile("player-7", {"name": "Ada"})
    driver, view, handle = get_backend(board)
    driver.run(_count_writes(view, [rows_from_ids(handle, [b"player-8"])], WriteRate(10, 60)))
    board.promote()
    driver.run(promoter.run_promoter_step(handle, [handle.shards[0].get_period_shard("all")], reset=True))
    board.audit(repair=True)
    db.create_board("untracked", track=False, exact=3).submit_many((x, 1) for x in PLAYERS[10:])
    board.copy_to("copy", journal=False)
    restore(db, archive(db.board("copy"), directory / "archives", delete=True).location)
    with Journal(db, directory / "journal.sqlite") as journal:
        journal.drain()
        db.erase("player-9")
        journal.drain()


def use_region_features(east, west):
    boards = [
        db.create_board("world", keep="sum", regions=["east", "west"], **SEGMENTED) for db in (east, west)
    ]
    relay = Relay({"east": east, "west": west})
    boards[0].submit_many(build_entries())
    for board in boards:
        board.submit("player-1", 2**52 + 1, idempotency_key="match-1")
        board.submit("player-1", 0.25)
    boards[0].period("all").set("player-1", 3)
    west.ban("player-banned")
    with patch("cutline.regions.route.SUBMIT_LOG_GRACE_US", 0):
        relay.catch_up()
    boards[0].submit("player-2", 1, idempotency_key="match-2")
    finish_seeding = Seeder.finish_seeding

    def write_during_seed(seeder):
        boards[0].submit("player-3", 1)
        finish_seeding(seeder)

    with patch.object(Seeder, "finish_seeding", write_during_seed):
        relay.seed("world", "west", "east")


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    """Use every feature. Yield the connections and every key that has ever been created."""
    with (
        RedisServer(modules=bool(find_module())) as east_server,
        RedisServer() as west_server,
        cutline.connect(east_server.url, prefix=PREFIX, region="east") as east,
        cutline.connect(west_server.url, prefix=PREFIX, region="west") as west,
        connect_raw(east_server.url) as raw,
        raw.pubsub() as events,
    ):
        # The notifications also report the keys that exist only during a call.
        raw.config_set("notify-keyspace-events", "En")
        events.subscribe("__keyevent@0__:new", "end")
        use_region_features(east, west)
        use_single_region_features(east, tmp_path_factory.mktemp("registry"))
        raw.publish("end", "")
        created_keys = set()
        for message in events.listen():
            if message["type"] == "message":
                if message["channel"] == b"end":
                    break
                created_keys.add(message["data"])
        yield {
            "east": east,
            "west": west,
            "url": east_server.url,
            "west_url": west_server.url,
            "keys": created_keys,
        }


def test_every_created_key_is_declared(workload):
    assert sorted(key for key in workload["keys"] if not find_spec(key)) == []


def test_the_workload_creates_the_declared_keys(workload):
    unused = set(KEYS) - set(map(find_spec, workload["keys"]))
    assert [spec.name for spec in unused if spec.redis_type not in (None, "module")] == []


def test_keys_have_their_declared_types(workload):
    with connect_raw(workload["url"]) as raw:
        for key in raw.scan_iter(count=10_000):
            actual = raw.type(key).decode()
            assert find_spec(key).redis_type == (
                "module" if actual in ("TDIS-TYPE", "CMSk-TYPE") else actual
            ), key


def test_keys_that_an_erasure_skips_have_no_id(workload):
    keys = find_keys_containing(workload["url"], PREFIX, b"player-")
    assert keys and [key for key in keys if find_spec(key).erase is Erase.NO_ID] == []


def test_a_seed_copies_the_declared_keys(workload):
    shards = [get_backend(workload[region].board("world")).handle.shards for region in ("east", "west")]
    specs = select_keys(Scope.SHARD, Seed.FINAL_SCAN) + select_keys(Scope.SHARD, Seed.SCAN_AND_REPLAY)
    copied_names = set()
    with connect_raw(workload["url"]) as east, connect_raw(workload["west_url"]) as west:
        for spec in specs:
            count_command = {"zset": "ZCARD", "hash": "HLEN"}[spec.redis_type]
            for source, target in zip(*shards, strict=True):
                if east.execute_command(count_command, source.key_prefix + spec.name):
                    assert west.execute_command(count_command, target.key_prefix + spec.name), spec.name
                    copied_names.add(spec.name)
    assert copied_names >= {b"idempotency", b"counted"}


@pytest.mark.parametrize("player", ["player-699", PLAYERS[-2]], ids=["short", "long"])
def test_an_erased_id_remains_only_in_pending_work(workload, player):
    workload["east"].erase(player)
    actions = {find_spec(key).erase for key in find_keys_containing(workload["url"], PREFIX, player.encode())}
    assert actions <= {Erase.TRANSIENT, Erase.APPEND_TO_JOURNAL}
