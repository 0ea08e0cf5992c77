"""A seed or a retirement delivers the erasures that the relay has not."""

import pytest
import redis

from support.import_sources import Importer


def trim_outboxes(region_group, region):
    client = redis.Redis.from_url(region_group.urls[region])
    for key in client.keys(f"{region_group.prefix}:*:outbox"):
        client.xtrim(key, 0, approximate=False)


def create_local_board(region_group, region):
    local = region_group.dbs[region].create_board("local")
    local.submit_many({"eve": 9, "ada": 1})
    region_group.dbs[region].set_profile("eve", {"name": "Eve"})
    return local


@pytest.mark.parametrize("has_replica", [True, False])
def test_a_seed_erases_from_local_boards_and_keeps_later_scores(create_regions, has_replica):
    region_group = create_regions(keep="sum", shards=2)
    local = create_local_board(region_group, "west")
    if not has_replica:
        region_group.dbs["west"].drop_board("arena")
    region_group["east"].submit("eve", 5)
    region_group.dbs["east"].erase("eve")
    region_group["east"].submit("eve", 2)
    region_group.relay.seed("arena", "west", "east")
    assert region_group.assert_converged() == {"all": {"eve": 2}}
    assert [row.player for row in local.export()] == ["ada"]
    assert region_group.dbs["west"].profile("eve") is None


def test_a_seed_does_not_repeat_an_erasure_that_was_relayed(create_regions):
    region_group = create_regions(("east", "west", "south"))
    local = create_local_board(region_group, "west")
    region_group.dbs["east"].erase("eve")
    region_group.replicate("east", "west")
    local.submit("eve", 2)
    region_group.relay.seed("arena", "west", "east")
    region_group.assert_converged()
    assert local.standing("eve").score == 2


def test_an_import_in_a_new_region_leaves_out_players_erased_before_the_seed(create_regions, tmp_path):
    region_group = create_regions([])
    rows = [("eve", 9), ("ada", 5)]
    Importer(region_group.dbs["east"], tmp_path, board="arena").import_rows(rows, options={"keep": "best"})
    region_group.dbs["east"].erase("eve")
    region_group.regions = ["east", "west"]
    region_group["east"].configure(regions=region_group.regions)
    region_group.relay.seed("arena", "west", "east")
    report = Importer(region_group.dbs["west"], tmp_path, board="arena").import_rows(rows, options={})
    assert report.rows_erased == 1
    assert region_group.assert_converged() == {"all": {"ada": 5}}


@pytest.mark.parametrize("has_replication_gap", [False, True])
def test_a_retired_region_gets_the_erasures_made_before(create_regions, has_replication_gap):
    region_group = create_regions()
    local = create_local_board(region_group, "west")
    region_group["east"].submit_many({"eve": 5, "ada": 3})
    region_group.assert_converged()
    region_group.dbs["east"].erase("eve")
    if has_replication_gap:
        trim_outboxes(region_group, "east")
    region_group.relay.retire("arena", "west")
    for board in (local, region_group["west"]):
        assert [row.player for row in board.export()] == ["ada"]
    assert region_group.dbs["west"].profile("eve") is None
