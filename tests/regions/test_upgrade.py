"""Outboxes and pending overrides that version 0.2.0 stored are relayed. See make_fixture.py."""

import json
from itertools import permutations
from pathlib import Path

import pytest
import redis

REGIONS = ["east", "west", "south"]


@pytest.fixture
def upgraded_regions(create_regions):
    region_group = create_regions([])
    region_group.regions = REGIONS
    for region, commands in json.loads(Path(__file__).with_name("version-0.2.0.json").read_text()).items():
        client = redis.Redis.from_url(region_group.urls[region])
        for command, key, *arguments in commands:
            client.execute_command(command, region_group.prefix + key, *map(bytes.fromhex, arguments))
    return region_group


@pytest.mark.parametrize("order", list(permutations(REGIONS)))
def test_stored_changes_give_the_result_of_their_own_version_in_any_order(upgraded_regions, order):
    for source, target in permutations(order, 2):
        upgraded_regions.replicate(source, target)
    assert upgraded_regions.assert_converged() == {
        "all": {"set": 95, "plain": 10, "retried": 3, "moved": 1, "cleared": 1}
    }
    assert upgraded_regions["west"].bans() == ["banned"]
    assert upgraded_regions["south"].segment_counts("team") == {"Red": 1, "Blue": 1}


@pytest.mark.parametrize("order", [REGIONS, REGIONS[::-1]])
def test_new_changes_merge_with_stored_ones(upgraded_regions, order):
    upgraded_regions["west"].submit("plain", 1)
    upgraded_regions["south"].submit("set", 1)
    upgraded_regions["east"].set("set", 200)
    upgraded_regions["west"].set("new", 50)
    upgraded_regions["south"].submit("new", 7)
    for source, target in permutations(order, 2):
        upgraded_regions.replicate(source, target)
    assert upgraded_regions.assert_converged() == {
        "all": {"set": 201, "plain": 11, "retried": 3, "moved": 1, "cleared": 1, "new": 57}
    }
