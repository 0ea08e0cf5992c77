"""Regions relay and seed while their records are still the hashes of format 2."""

from datetime import UTC, datetime

import pytest
import redis

import cutline
from cutline.storage.scripts import maintenance
from support.old_formats import downgrade_boards, list_old_hashes

DAY = datetime(2025, 3, 1, tzinfo=UTC)
SCORES = {f"p{n}": n for n in range(1000)}


@pytest.fixture
def region_group(create_regions, monkeypatch):
    # With one bucket a step, the maintenance that follows a write leaves the others unmigrated.
    monkeypatch.setattr(maintenance, "_BUCKETS_PER_SCAN", 1)
    group = create_regions(keep="sum", periods=["all", "yearly"], segments=["team"], exact=5)
    group["east"].submit_many(cutline.Entry(*row, DAY, segments={"team": "red"}) for row in SCORES.items())
    group.relay.catch_up()
    group["east"].submit("p1", 10, at=DAY)
    for region in group.regions:
        with redis.Redis.from_url(group.urls[region]) as raw:
            downgrade_boards(raw, group.prefix)
    return group


def test_relayed_changes_merge_with_unmigrated_records(region_group):
    relay = region_group.relay
    region_group["west"].submit("p2", 10, at=DAY)
    region_group["west"].move("p3", {"team": "blue"})
    region_group.dbs["east"].erase("p999")
    relay.catch_up()
    with redis.Redis.from_url(region_group.urls["west"]) as raw:
        assert list_old_hashes(raw, region_group.prefix)
    expected = {player: score for player, score in SCORES.items() if player != "p999"} | {"p1": 11, "p2": 12}
    assert region_group.assert_converged() == {"all": expected, "2025": expected}
    assert region_group["east"].segment_counts("team") == {"red": 998, "blue": 1}
    assert relay.audit("arena").problems == []


def test_a_seed_copies_unmigrated_records(region_group):
    region_group.regions.append("south")
    for region in ("east", "west"):
        region_group[region].configure(regions=region_group.regions)
    region_group.relay.seed("arena", "south", "west")
    expected = SCORES | {"p1": 11}
    assert region_group.assert_converged() == {"all": expected, "2025": expected}
    region_group["south"].submit("p4", 1)
    assert region_group["south"].period("yearly").segment_counts("team") == {"red": 1}
