"""Seeding of regions that lag or lose their data, and adding and retiring regions."""

import threading
from collections import Counter
from contextlib import contextmanager
from itertools import count

import pytest
import redis

import cutline
from cutline import Conflict, Entry
from cutline.files import import_file
from cutline.regions import Relay
from cutline.regions.seed import Seeder
from support.leaks import find_leaked_keys


@contextmanager
def run_background_writes(db, totals):
    """Submit scores with idempotency keys, for existing and new players, until the block ends."""
    stop = threading.Event()

    def write_until_stopped():
        for n in count():
            if stop.is_set():
                return
            player = f"p{n * 7919 % 6000}"
            try:
                db.board("arena").submit(
                    player, 1, idempotency_key=f"{id(totals)}-{n}", segments={"c": n % 5}
                )
                totals[player] += 1
            except cutline.PeriodClosed, cutline.BoardNotFound:
                pass

    (thread := threading.Thread(target=write_until_stopped)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.slow
def test_a_backlog_is_bounded_and_a_region_that_is_past_it_is_seeded_under_traffic(create_regions):
    region_group = create_regions(
        keep="sum", relay_limit=500, exact=20, shards=2, segments=["c"], periods=["all", "yearly"]
    )
    start = Counter({f"p{n}": n for n in range(4000)})
    region_group["east"].submit_many(Entry(x, score, segments={"c": score % 7}) for x, score in start.items())
    region_group["west"].submit("only west", 5)
    raw = redis.Redis.from_url(region_group.urls["east"])
    assert all(raw.xlen(key) < 6 for key in raw.keys(f"{region_group.prefix}:*outbox"))
    with pytest.raises(Conflict, match="Seed 'west' from 'east'"):
        region_group.relay.catch_up()
    assert region_group["east"].info().regions[0].broken
    for region in region_group.regions:
        region_group[region].configure(relay_limit=10**6)
    east, west = Counter(), Counter()
    with (
        run_background_writes(region_group.dbs["east"], east),
        run_background_writes(region_group.dbs["west"], west),
    ):
        assert region_group.relay.seed("arena", "west", "east") == []
    start.update(east + west + Counter({"only west": 5}))
    assert east and west and region_group.assert_converged()["all"] == start
    assert not region_group["east"].info().regions[0].broken
    assert (
        find_leaked_keys(region_group.urls["west"], region_group.prefix)
        == find_leaked_keys(region_group.urls["east"], region_group.prefix)
        == []
    )


def test_an_interrupted_seed_leaves_the_old_board_serving(create_regions, monkeypatch):
    region_group = create_regions(keep="sum")
    region_group["east"].submit("ada", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Seeder, "finish_seeding", lambda _: 1 / 0)
        with (
            pytest.raises(ZeroDivisionError),
            Relay(region_group.urls, prefix=region_group.prefix, timeout=3) as relay,
        ):
            relay.seed("arena", "west", "east")
    region_group["west"].submit("ada", 2)
    assert region_group.assert_converged() == {"all": {"ada": 3}}


def test_an_erasure_at_the_end_of_a_seed_persists(create_regions, monkeypatch):
    region_group, finish = create_regions(), Seeder.finish_seeding
    region_group["east"].submit_many({"ada": 1, "bo": 2})
    region_group.relay.catch_up()

    def erase_first(seeder):
        region_group.dbs["west"].erase("ada")
        region_group["east"].submit("ada", 3)
        finish(seeder)

    monkeypatch.setattr(Seeder, "finish_seeding", erase_first)
    region_group.relay.seed("arena", "west", "east")
    assert region_group.assert_converged() == {"all": {"bo": 2}}


def test_a_seeded_region_does_not_add_its_imports_again(create_regions, save_file):
    region_group, file = create_regions(keep="sum"), save_file("player,score\nada,5\n", "a.csv")
    import_file(region_group.dbs["east"], "arena", file)
    region_group.relay.seed("arena", "east", "west")
    file.write_text(file.read_text() + "bo,1\n")
    import_file(region_group.dbs["east"], "arena", file)
    assert region_group.assert_converged() == {"all": {"ada": 5, "bo": 1}}


def test_other_options_are_no_reason_to_discard_writes(create_regions):
    region_group = create_regions()
    region_group["west"].configure(badges=[1])
    region_group["west"].submit("ada", 1)
    with pytest.raises(Conflict, match="Make them equal"):
        region_group.relay.seed("arena", "west", "east", discard=True)


def test_a_region_that_lacks_writes_of_a_retired_one_is_flagged_until_it_is_seeded(create_regions):
    region_group = create_regions(["east", "west", "south"])
    region_group["south"].submit("ada", 1)
    region_group.replicate("south", "east")
    region_group.regions.remove("south")
    assert region_group.relay.retire("arena", "south", discard=True) == ["west"]
    with pytest.raises(Conflict, match="Seed 'west' from 'east'"):
        region_group.relay.catch_up()
    assert region_group["east"].info().regions[0].broken
    region_group.relay.seed("arena", "west", "east")
    assert region_group.assert_converged() == {"all": {"ada": 1}}


def test_a_plain_board_gains_regions_and_loses_them_again(create_regions):
    all_ = create_regions([])
    all_.dbs["east"].create_board("arena", keep="sum").submit("old", 1)
    all_["east"].configure(regions=["east", "west"])
    all_.regions = ["east", "west"]
    all_.dbs["west"].create_board("arena", keep="sum", regions=all_.regions)
    with pytest.raises(Conflict, match="Seed 'west' from 'east'"):
        all_.relay.catch_up()
    all_.relay.seed("arena", "west", "east")
    all_.regions.append("south")
    for region in ("east", "west"):
        all_[region].configure(regions=all_.regions)
    all_.relay.seed("arena", "south", "east")
    all_["west"].ban("cheat")
    all_["south"].submit_many({"old": 2, "cheat": 9})
    assert all_.assert_converged() == {"all": {"old": 3}}
    all_.dbs["east"].create_board("arena", keep="sum", regions=["east", "west"])

    all_["south"].submit("old", 4)
    assert all_.relay.retire("arena", "south") == []
    all_.regions.remove("south")
    assert all_.assert_converged() == {"all": {"old": 7}} and all_["south"].options.regions == ()
    all_.relay.retire("arena", "west")
    assert all_["east"].submit("old", 1).score == 8 and all_["east"].info().regions == []


def test_a_lost_region_is_seeded_from_the_one_that_has_most_of_its_writes(create_regions):
    region_group = create_regions(["east", "west", "south"], keep="sum")
    region_group["west"].submit("ada", 1)
    region_group.replicate("west", "south")
    region_group.dbs["west"].drop_board("arena", discard=True)
    with pytest.raises(Conflict, match="'south' has writes of 'west'"):
        region_group.relay.seed("arena", "west", "east")
    assert region_group.relay.seed("arena", "west", "south") == ["east"]
    assert region_group.relay.seed("arena", "east", "south") == []
    assert region_group.assert_converged() == {"all": {"ada": 1}}


def test_writes_that_cannot_be_relayed_are_dropped_only_with_discard(create_regions):
    region_group = create_regions()
    region_group["west"].submit("ada", 1)
    region_group.relay.catch_up()
    region_group.dbs["west"].drop_board("arena")
    region_group.dbs["west"].create_board("arena", regions=region_group.regions).submit("stranded", 1)
    with pytest.raises(Conflict, match="discard=True"):
        region_group.relay.seed("arena", "west", "east")
    region_group.relay.seed("arena", "west", "east", discard=True)
    assert region_group.assert_converged() == {"all": {"ada": 1}}
    alone = Relay({"east": region_group.dbs["east"]})
    with pytest.raises(Conflict, match="cannot be reached"):
        alone.retire("arena", "west")
    assert alone.retire("arena", "west", discard=True) == []
    assert region_group.dbs["east"].board("arena").options.regions == ()
