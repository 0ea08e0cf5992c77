"""The relay applies bans and erasures to any number of periods in scripts of bounded work."""

from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
import redis

from cutline import Entry
from cutline.client.backend import get_backend
from cutline.ops.admin import bans
from cutline.regions import player_removal
from cutline.storage.scripts import regions
from support.script_work import get_max_commands_per_script

START = datetime(2025, 3, 1, tzinfo=UTC)


def fill_hours(board, players, hour_count):
    board.submit_many(Entry(x, 1, START + timedelta(hours=n)) for n in range(hour_count) for x in players)


@pytest.mark.parametrize("kind", ["ban", "erase"])
@pytest.mark.slow
def test_the_work_of_a_script_does_not_grow_with_the_number_of_periods(create_regions, kind):
    region_group, max_counts = create_regions(periods=["hourly"]), []
    driver, _, handle = get_backend(region_group["east"])
    for hour_count in (25, 150):
        players = [f"cheat {hour_count} {n}" for n in range(30)]
        fill_hours(region_group["west"], [players[0], players[-1], "ada"], hour_count)
        if kind == "ban":
            driver.run(bans.ban_players(handle, players))
        else:
            for player in players:
                region_group.dbs["east"].erase(player)
        max_counts.append(
            get_max_commands_per_script(
                region_group.urls["west"], lambda: region_group.replicate("east", "west")
            )
        )
    assert 100 < max_counts[1] <= 1.2 * max_counts[0] < 2000
    assert list(region_group.assert_converged().values()) == [{"ada": 1}] * 150


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_score_that_is_written_between_two_steps_is_cleared_too(create_regions, monkeypatch, is_killed):
    monkeypatch.setattr(player_removal, "MAX_LOOKUPS_PER_CALL", 2)
    region_group = create_regions(keep="sum", periods=["hourly"])
    steps = count()
    build_step = regions.clear_players
    fill_hours(region_group["west"], ["eve"], 6)
    region_group.dbs["east"].erase("eve")

    def write_before_third_step(*arguments):
        if next(steps) == 3:
            for hour in (-5, 0):
                region_group["west"].submit("eve", 7, at=START + timedelta(hours=hour))
            if is_killed:
                raise KeyboardInterrupt
        return build_step(*arguments)

    monkeypatch.setattr(regions, "clear_players", write_before_third_step)
    if is_killed:
        with pytest.raises(KeyboardInterrupt):
            region_group.replicate("east", "west")
    region_group.replicate("east", "west")
    region_group["west"].submit("eve", 2, at=START)
    assert list(region_group.assert_converged().values()) == [{"eve": 2}]
    assert not redis.Redis.from_url(region_group.urls["west"]).keys(f"{region_group.prefix}:*clearing")
