"""A `set` or a `remove` replaces only the submits that its own region had seen."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest
import redis

from cutline import Conflict
from cutline.regions import route
from support.script_work import get_max_commands_per_script

DAY = datetime(2025, 3, 1, tzinfo=UTC)
THREE_REGIONS = ["east", "west", "south"]


def get_submit_log_keys(region_group, region):
    return redis.Redis.from_url(region_group.urls[region]).keys(f"{region_group.prefix}:*submits")


@pytest.mark.parametrize("first", ["east", "west"])
@pytest.mark.parametrize(
    ("keep", "initial", "override", "submits", "expected"),
    [
        ("sum", 7, 90, [10] * 50, 590),
        ("sum", 7, 90, [1] * 500, 590),
        ("sum", None, None, [50] * 3, 150),
        ("best", 5, None, [999], 999),
        ("best", 999, None, [500, 400], 500),
        ("best", 999, 600, [500], 600),
        ("latest", 5, 90, [3], 3),
    ],
)
def test_concurrent_submits_apply_on_top(create_regions, first, keep, initial, override, submits, expected):
    region_group = create_regions(keep=keep)
    if initial:
        region_group["west"].submit("ada", initial)
        region_group.relay.catch_up()
    if override:
        region_group["east"].set("ada", override)
    else:
        region_group["east"].remove("ada")
    for score in submits:
        region_group["west"].submit("ada", score)
    region_group.replicate(first, "west" if first == "east" else "east")
    assert region_group.assert_converged() == {"all": {"ada": expected}}


@pytest.mark.parametrize("order", list(permutations(THREE_REGIONS, 3)))
def test_concurrent_overrides_replace_what_either_had_seen_in_any_order_of_arrival(create_regions, order):
    region_group = create_regions(THREE_REGIONS, keep="sum")
    region_group["south"].submit("ada", 1, idempotency_key="retried")
    region_group.replicate("south", "east")
    region_group["east"].remove("ada")
    region_group["west"].submit("ada", 2)
    region_group["west"].set("ada", 100)
    region_group["west"].submit("ada", 1, idempotency_key="retried")
    region_group["east"].submit("ada", 4)
    region_group["south"].submit("ada", 8)
    for source, target in permutations(order, 2):
        region_group.replicate(source, target)
    assert region_group.assert_converged() == {"all": {"ada": 112}}


@pytest.mark.parametrize("keep", ["best", "latest", "sum"])
def test_a_removed_submit_does_not_return_as_its_retry(create_regions, keep):
    region_group = create_regions(keep=keep)
    for region in region_group.regions:
        region_group[region].submit("ada", 999, idempotency_key="retried")
    region_group["east"].remove("ada")
    assert region_group.assert_converged() == {}


def test_a_submit_that_survives_a_removal_keeps_its_segment(create_regions):
    region_group = create_regions(segments=["country"])
    region_group["east"].submit("ada", 9, segments={"country": "DE"})
    region_group.relay.catch_up()
    region_group["east"].remove("ada")
    region_group["east"].remove("bo")
    region_group["west"].submit("ada", 1)
    region_group["west"].submit("bo", 2, segments={"country": "FR"})
    assert region_group.assert_converged() == {"all": {"ada": 1, "bo": 2}}
    assert region_group["east"].segment_counts("country") == {"DE": 1, "FR": 1}


def test_on_a_latest_board_an_earlier_concurrent_submit_loses_to_a_set(create_regions):
    region_group = create_regions(keep="latest")
    region_group["west"].submit("ada", 3, at=DAY)
    region_group["east"].set("ada", 90, at=DAY + timedelta(hours=1))
    assert region_group.assert_converged() == {"all": {"ada": 90}}


def test_the_submit_log_is_deleted_once_every_region_has_acknowledged_it(create_regions, monkeypatch):
    monkeypatch.setattr(route, "SUBMIT_LOG_GRACE_US", 0)
    region_group = create_regions(THREE_REGIONS, keep="sum")
    region_group["west"].submit("ada", 10)
    region_group["east"].set("ada", 90)
    for pair in [("west", "south"), ("south", "west")] * 3:
        region_group.replicate(*pair)
    assert region_group.assert_converged() == {"all": {"ada": 100}}
    for _ in range(3):
        region_group.relay.catch_up()
    assert [get_submit_log_keys(region_group, region) for region in THREE_REGIONS] == [[], [], []]


def test_relay_limit_bounds_the_submit_log_and_an_override_that_needs_more_is_reported(create_regions):
    region_group = create_regions(keep="sum", relay_limit=100)
    region_group["west"].set("p0", 90)
    region_group["west"].submit("bo", 5)
    for first in range(0, 1000, 50):
        region_group["east"].submit_many((f"p{n}", 1) for n in range(first, first + 50))
    client = redis.Redis.from_url(region_group.urls["east"])
    assert 0 < sum(map(client.hlen, get_submit_log_keys(region_group, "east"))) <= 300
    with pytest.raises(Conflict, match=r"discard=True.*'east' no longer keeps"):
        region_group.relay.seed("arena", "west", "east")
    assert region_group["east"].standing("p0").score == 1
    region_group.relay.seed("arena", "west", "east", discard=True)
    scores = region_group.assert_converged()["all"]
    assert (len(scores), scores["p0"], scores["bo"]) == (1001, 90, 5)


def test_a_script_replays_a_long_submit_log_only_once(create_regions):
    region_group, max_counts = create_regions(keep="sum"), []
    region_group["west"].submit_many([("team", 1)] * 2500)
    for set_count in (1, 10):
        for score in range(set_count):
            region_group["east"].set("team", score)
        max_counts.append(
            get_max_commands_per_script(
                region_group.urls["west"], lambda: region_group.replicate("east", "west")
            )
        )
    assert 100 < max_counts[1] < 1.5 * max_counts[0]
    assert region_group.assert_converged() == {"all": {"team": 2509}}


@pytest.mark.parametrize("periods", [["all"], ["all", "daily"]])
def test_an_erasure_cancels_the_segment_values_of_a_concurrent_move(create_regions, periods):
    region_group = create_regions(segments=["age"], periods=periods)
    region_group["east"].submit("eve", 1, segments={"age": "adult"})
    region_group.relay.catch_up()
    region_group["west"].move("eve", {"age": "under-13"})
    region_group.dbs["east"].erase("eve")
    region_group["east"].submit("eve", 2)
    assert region_group.assert_converged()["all"] == {"eve": 2}
    assert region_group["west"].segment_counts("age") == {}
