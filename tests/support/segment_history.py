"""Dated writes with segment values, and a model of the assignments that must result."""

import itertools
import random
from datetime import UTC, datetime

from cutline import Entry
from support.segments import assert_segments_match, get_segment_values

DIMENSIONS = ["team", "league"]


def make_time(year, month=6):
    return datetime(year, month, 1, tzinfo=UTC)


def generate_entries(seed, tiebreak=None):
    """Generate entries that set some dimensions. A player's first entry of each year sets all of them."""
    generator, entries = random.Random(seed), []
    for player, year, month in itertools.product(map(str, range(12)), (2021, 2022, 2023), (2, 5, 9)):
        names = [name for name in DIMENSIONS if month == 2 or generator.random() < 0.5]
        values = {name: generator.choice("ABC") for name in names}
        entries.append(
            Entry(player, generator.randrange(50), make_time(year, month), tiebreak, segments=values)
        )
    generator.shuffle(entries)
    return entries


def assert_latest_values_win(board, entries):
    expected = {}
    for entry in sorted(entries, key=lambda entry: entry.at):
        for period in ("all", str(entry.at.year)):
            expected.setdefault(period, {}).setdefault(entry.player, {}).update(entry.segments)
    assert board.periods()
    for info in board.periods():
        assert get_segment_values(board.period(info.name)) == expected[info.name], info.name
    # A write without values shows each player's current ones.
    board.submit_many(Entry(x, 0, tiebreak=board.options.tiebreak and 0) for x in expected["all"])
    assert_segments_match(board, expected["all"])
    assert board.audit().problems == []
