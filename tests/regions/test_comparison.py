"""`audit` compares the regions."""

from datetime import UTC, datetime

import pytest
import redis

from cutline.regions import route
from support.pages import read_records, replace_record

DAY = datetime(2025, 3, 1, tzinfo=UTC)


def delete_record(region_group, region, period, player):
    with redis.Redis.from_url(region_group.urls[region]) as raw:
        replace_record(raw, region_group.prefix, period, player.encode(), None)


def copy_record(region_group, region, source_player, player):
    with redis.Redis.from_url(region_group.urls[region]) as raw:
        record = read_records(raw, region_group.prefix)[source_player.encode()]
        replace_record(raw, region_group.prefix, "all", player.encode(), record)


def test_equal_regions_pass_and_a_lost_record_is_named(create_regions):
    region_group = create_regions(
        ["east", "west", "south"], periods=["all", "daily"], segments=["team"], shards=2, exact=5
    )
    region_group["west"].submit_many((f"p{n}", n, DAY) for n in range(400))
    region_group["east"].submit("ada", 7, at=DAY, segments={"team": "Red"})
    region_group.relay.catch_up()
    assert region_group.relay.audit("arena").to_dict() == {
        "ok": True,
        "players": 401,
        "complete": True,
        "problems": [],
    }
    delete_record(region_group, "south", "2025-03-01", "ada")
    report = region_group.relay.audit("arena")
    assert not report.ok and report.problems[-1] == (
        "period 2025-03-01: 'ada' has score 7 (reached 2025-03-01 00:00:00+00:00, "
        "segments {'team': 'Red'}) in east, and no score in south"
    )
    assert region_group.relay.audit("arena", "all").ok


def test_a_ban_that_one_region_lacks_is_named(create_regions):
    region_group = create_regions()
    region_group["east"].ban("cheat")
    region_group.relay.catch_up()
    client = redis.Redis.from_url(region_group.urls["west"])
    client.delete(*client.keys(f"{region_group.prefix}:*:bans"))
    assert region_group.relay.audit("arena").problems == ["'cheat' is banned in east and not in west"]


@pytest.mark.parametrize("has_diverged", [False, True])
def test_changes_in_flight_are_no_difference_and_hide_no_other(create_regions, monkeypatch, has_diverged):
    monkeypatch.setattr(route, "SUBMIT_LOG_GRACE_US", 0)
    region_group = create_regions(ties="shared")
    region_group["east"].submit_many({"ada": 1, "bo": 2, "cy": 3, "dee": 4})
    for _ in range(4):
        region_group.relay.catch_up()
    region_group["east"].submit("bo", 9)
    region_group["west"].remove("cy")
    region_group["west"].ban("dee")
    if has_diverged:
        copy_record(region_group, "west", "bo", "ada")
    report = region_group.relay.audit("arena")
    differences = [problem for problem in report.problems if problem.startswith("period")]
    assert differences == ["period all: 'ada' has score 1 in east, and score 2 in west"] * has_diverged
    assert (report.ok, report.complete) == (not has_diverged, False)
