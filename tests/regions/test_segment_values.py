"""Segment values in several regions: the latest event wins, whichever region took it."""

import random

import pytest

import cutline
from cutline.client.backend import get_backend
from support.fault_injection import FaultInjector
from support.leaks import find_keys_containing
from support.segment_history import DIMENSIONS, assert_latest_values_win, generate_entries, make_time
from support.segments import get_segment_values

REGIONS = ("east", "west", "south")


@pytest.mark.parametrize("options", [{"periods": ["all", "yearly"]}, {"keep": "sum", "ties": "shared"}])
def test_the_latest_event_wins_in_regions_with_different_dimension_orders(create_regions, options):
    regions, entries = create_regions(**options), generate_entries(1)
    regions["east"].configure(segments=DIMENSIONS)
    regions["west"].configure(segments=DIMENSIONS[::-1])
    regions["east"].submit_many(entries[:50])
    regions["west"].submit_many(entries[50:80])
    regions.assert_converged()
    regions["west"].submit_many(entries[80:])
    regions.assert_converged()
    for name in ("east", "west"):
        assert_latest_values_win(regions[name], entries)


@pytest.mark.parametrize("seed", range(4))
def test_values_converge_under_concurrent_moves_and_removals(create_regions, seed):
    generator = random.Random(seed)
    regions = create_regions(REGIONS, segments=DIMENSIONS, periods=["all", "yearly"][: 1 + seed % 2])
    for _ in range(120):
        region, other = generator.sample(REGIONS, 2)
        board, player = regions[region], generator.choice("ab")
        values = {generator.choice(DIMENSIONS): generator.choice("XYZ")}
        at = generator.choice([None, make_time(2021), make_time(2022, generator.randint(1, 3))])
        match generator.choice(["submit", "submit", "set", "move", "clear", "remove", "relay", "relay"]):
            case "submit":
                board.submit(player, generator.randrange(9), at=at, segments=values)
            case "set":
                board.set(player, generator.randrange(9), at=at, segments=values)
            case "move":
                board.move(player, values)
            case "clear":
                board.move(player, dict.fromkeys(values))
            case "remove":
                board.remove(player)
            case "relay":
                regions.replicate(region, other)
    regions["east"].submit("c", 1, segments={"team": "X"})
    regions.assert_converged()
    assert get_segment_values(regions["south"])["c"] == {"team": "X"}


def test_the_relay_translates_again_after_a_code_is_freed(create_regions):
    regions = create_regions(segments="team")
    regions["east"].submit("ada", 1, segments={"team": "A"})
    with cutline.connect(regions.urls["west"], prefix=regions.prefix, region="west") as other:
        # Between the reservation and the write, a scan for unused values frees the code.
        FaultInjector(regions.dbs["west"]).run_before(b"codes_revision", other.board("arena").promote)
        regions.replicate("east", "west")
        assert get_backend(other.board("arena")).handle.definition.revision > 1
    regions.assert_converged()
    assert get_segment_values(regions["west"]) == {"ada": {"team": "A"}}


def test_a_relayed_erasure_scrubs_the_cutoff_and_frees_the_value(create_regions):
    regions = create_regions(segments="team", exact=1)
    regions["east"].submit_many((f"player{n}", n) for n in range(2, 5))
    regions["east"].submit("eve-id", 1, segments={"team": "secret-team"})
    regions.assert_converged()

    def find_leaks():
        keys = find_keys_containing(regions.urls["west"], regions.prefix, b"eve-id", b"secret-team")
        return {key.rpartition(b":")[2] for key in keys}

    assert {b"state", b"values"} <= find_leaks()
    regions.dbs["east"].erase("eve-id")
    regions.assert_converged()
    # The erasure itself stays in the outbox until that is trimmed.
    assert find_leaks() <= {b"outbox"}
