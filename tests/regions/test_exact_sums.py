"""Totals are equal in every region, whatever their size and however idempotency keys are reused."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest
import redis

import cutline

DAY = datetime(2025, 3, 1, tzinfo=UTC)


def expire_idempotency_keys(region_group, region):
    """Simulate the end of `idempotency_window`, after which `region` treats a key as new."""
    client = redis.Redis.from_url(region_group.urls[region])
    assert client.delete(*client.keys(f"{region_group.prefix}:*idempotency"))


@pytest.mark.parametrize("first", ["east", "west"])
@pytest.mark.parametrize("reusing_regions", [["east"], ["east", "west"]])
def test_a_key_that_is_reused_after_its_window_during_an_outage_counts_twice(
    create_regions, first, reusing_regions
):
    region_group = create_regions(keep="sum")
    for region in region_group.regions:
        region_group[region].submit("ada", 5, idempotency_key="daily bonus")
    for region in reusing_regions:
        expire_idempotency_keys(region_group, region)
        assert region_group[region].submit("ada", 5, idempotency_key="daily bonus").score == 10
    region_group.replicate(first, "west" if first == "east" else "east")
    assert region_group.assert_converged() == {"all": {"ada": 10}}


def test_a_total_may_pass_15_digits(create_regions):
    region_group = create_regions(keep="sum")
    region_group["east"].submit("ada", 1_000_000)
    assert region_group["east"].submit("ada", 1 / 3).score == 1_000_000.333333333
    assert region_group.assert_converged() == {"all": {"ada": 1_000_000.333333333}}


@pytest.mark.parametrize("order", list(permutations(["east", "west", "south"], 3))[::2])
@pytest.mark.parametrize(
    ("parts", "expected", "last_part", "last_expected"),
    [
        ((10**12, 1 / 3, 1 / 3), 10**12 + 0.666666666, -(10**12), 0.666666666),
        ((-(10**15), 0.03, 0.04), -999_999_999_999_999.93, 10**15, 0.07),
        ((2**53 - 1, 2**53 - 1, 7), 2**53, -(2**53), 2**53),
        ((2**53 - 1, 9, -(2**52)), 2**52 + 8, -(2**52), 8),
    ],
)
def test_concurrent_parts_add_up_exactly(create_regions, order, parts, expected, last_part, last_expected):
    region_group = create_regions(["east", "west", "south"], keep="sum")
    for region, part in zip(region_group.regions, parts, strict=True):
        region_group[region].submit("ada", part)
    for source, target in permutations(order, 2):
        region_group.replicate(source, target)
    assert region_group.assert_converged() == {"all": {"ada": expected}}
    region_group.relay.seed("arena", "west", "east")
    region_group["west"].submit("ada", last_part)
    assert region_group.assert_converged() == {"all": {"ada": last_expected}}


def test_a_write_that_takes_its_own_regions_total_past_the_limit_is_refused(create_regions):
    region_group = create_regions(keep="sum")
    region_group["east"].submit("ada", 2**53)
    with pytest.raises(cutline.InvalidInput, match="too large"):
        region_group["east"].submit("ada", 1)


def test_an_exact_total_is_deleted_with_its_score_or_its_period(create_regions):
    region_group = create_regions(keep="sum", periods=["daily"], retain=1)
    client = redis.Redis.from_url(region_group.urls["east"])
    for player in ("ada", "bo"):
        region_group["east"].submit_many(cutline.Entry(player, part, DAY) for part in (10**12, 1 / 3))
    (key,) = client.keys(f"{region_group.prefix}:*exact_totals")
    region_group["east"].period("2025-03-01").remove("ada")
    assert client.hlen(key) == 1
    region_group["east"].submit("ada", 1, at=DAY + timedelta(days=1))
    assert region_group.assert_converged() == {"2025-03-02": {"ada": 1}}
    assert client.hlen(key) == 0
