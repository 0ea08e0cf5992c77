"""`db.erase` and `db.ban` reach the boards and profiles that only another region has."""

import pytest
import redis

import cutline
from cutline.regions import Relay
from support.leaks import find_keys_containing


def test_an_erasure_reaches_local_boards_and_both_kinds_of_profile(create_regions):
    om = pytest.importorskip("redis_om")

    class Account(om.HashModel):
        class Meta:
            global_key_prefix = "accounts"

    region_group = create_regions()
    west, west_client = region_group.dbs["west"], redis.Redis.from_url(region_group.urls["west"])
    local = west.create_board("local", periods=["all", "daily"], segments=["team"])
    local.submit("eve-4711", 9, segments={"team": "Red"})
    local.submit("ada", 1)
    west.set_profile("eve-4711", {"name": "Eve"})
    west_client.hset(Account.make_primary_key("eve-4711"), "name", "Eve")
    region_group.dbs["east"].erase("eve-4711", profiles_model=Account)
    region_group.assert_converged()
    assert [row.player for row in local.export()] == ["ada"]
    assert not west_client.exists(Account.make_primary_key("eve-4711"))
    # The outbox keeps an entry for a grace period after every region has it.
    assert [
        key.rpartition(b":")[2]
        for key in find_keys_containing(region_group.urls["west"], region_group.prefix, b"eve-4711")
    ] == [b"outbox"]
    local.submit("eve-4711", 2)
    region_group.assert_converged()
    assert local.standing("eve-4711").score == 2


@pytest.mark.parametrize("is_cycle", [False, True])
def test_an_erasure_follows_boards_with_other_regions_and_ends(create_regions, is_cycle):
    region_group = create_regions()
    pairs = [("west", "south"), ("east", "south")][: 1 + is_cycle]
    boards = [region_group.dbs[x].create_board("-".join(pair), regions=pair) for pair in pairs for x in pair]
    boards.append(region_group.dbs["south"].create_board("local"))
    relay = Relay(region_group.dbs)
    for board in boards:
        board.submit("eve", 9)
    relay.catch_up()
    region_group.dbs["east"].erase("eve")
    relay.catch_up()
    assert [board.count() for board in boards] == [0] * len(boards)
    assert relay.catch_up() == 0


def test_a_ban_reaches_local_boards_until_its_own_region_lifts_it(create_regions):
    region_group = create_regions()
    east, west = region_group.dbs["east"], region_group.dbs["west"]
    local, strict = west.create_board("local"), west.create_board("strict")
    local.submit("cheat", 9)
    strict.ban("cheat")
    east.ban("cheat")
    region_group["east"].ban("only here")
    region_group.assert_converged()
    later = west.create_board("later")
    assert (local.count(), local.bans(), later.bans(), west.bans()) == (0, ["cheat"], ["cheat"], ["cheat"])
    with pytest.raises(cutline.Conflict, match="by region 'east'"):
        west.unban("cheat")
    with pytest.raises(cutline.Conflict, match="every board"):
        local.unban("cheat")
    assert region_group["west"].bans() == ["cheat", "only here"]
    east.unban("cheat")
    region_group.assert_converged()
    assert (local.bans(), later.bans(), west.bans(), strict.bans()) == ([], [], [], ["cheat"])
    assert region_group["west"].bans() == ["only here"]


def test_the_bans_of_two_regions_are_lifted_separately(create_regions):
    region_group = create_regions()
    local = region_group.dbs["west"].create_board("local")
    for region in region_group.regions:
        region_group.dbs[region].ban("cheat")
    region_group.assert_converged()
    assert region_group.dbs["west"].unban("cheat")
    region_group.assert_converged()
    assert local.bans() == region_group["west"].bans() == ["cheat"]
    assert region_group.dbs["east"].unban("cheat")
    region_group.assert_converged()
    assert local.bans() == region_group["west"].bans() == region_group.dbs["east"].bans() == []


def test_a_region_that_lost_its_data_gets_its_bans_back_and_a_retired_ones_can_be_lifted(create_regions):
    region_group = create_regions()
    local = region_group.dbs["west"].create_board("local")
    region_group.dbs["east"].ban("cheat")
    region_group.assert_converged()
    east_client = redis.Redis.from_url(region_group.urls["east"])
    east_client.delete(*east_client.keys(f"{region_group.prefix}:*"))
    region_group.relay.seed("arena", "east", "west")
    region_group.assert_converged()
    assert local.bans() == region_group.dbs["east"].bans() == ["cheat"]
    region_group.relay.retire("arena", "east")
    assert region_group.dbs["west"].unban("cheat") and local.bans() == []
