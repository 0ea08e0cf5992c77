"""Assertions that compare every read of a segment with its expected members."""

from bisect import bisect_right

from support.truth import assert_snapshot_matches


def assert_segment_matches(board, dimension, value, members, *, settled=True):
    """Assert that the segment has exactly `members`, in the order of the whole board's export.

    Unless `settled`, a refill may be in progress, so ranks need not be exact.
    """
    view, sign, exact = board.segment(dimension, value), board.options.sign, board.options.segment_exact
    everyone = list(board.export())
    rows = [row for row in everyone if row.player in members]
    assert {row.player for row in rows} == set(members)
    assert view.count() == len(rows) == board.segment_counts(dimension).get(value, 0)
    sort_values, first_positions, ranks = [row.score * sign for row in rows], {}, []
    for position, row in enumerate(rows, 1):
        ranks.append(first_positions.setdefault(row.rank, position))
    standings = view.standings([row.player for row in rows])
    for row, rank, standing in zip(rows, ranks, standings, strict=True):
        top = 100 * bisect_right(sort_values, row.score * sign) / len(rows)
        assert (standing.score, standing.total, standing.segment) == (row.score, len(rows), value)
        assert standing.rank_low <= rank <= standing.rank_high
        assert standing.top_percent_low <= top <= standing.top_percent_high
        width = (standing.top_percent_high - standing.top_percent_low) * len(rows) / 100
        assert round(width) <= 64 * board.options.shards
        assert standing.rank == rank or not standing.exact
        assert standing.exact == (rank <= exact) or not settled
    for bound in ("top_percent_low", "top_percent_high"):
        bounds = [getattr(standing, bound) for standing in standings]
        assert bounds == sorted(bounds)
    assert not any(view.standings([row.player for row in everyone if row.player not in members][:20]))
    truth = [(row.player, rank) for row, rank in zip(rows, ranks, strict=True)]
    assert [(row.player, row.rank) for row in view.top(exact)] == truth[:exact]
    assert [(row.player, row.rank) for row in view.export()] == truth
    if rows:
        assert_snapshot_matches(view.snapshot(), [row.score for row in rows])


def get_segment_values(board):
    """Return each player's segment values in a period."""
    return {entry.player: entry.segments or {} for entry in board.entries()}


def assert_segments_match(board, values, **options):
    """Assert that every segment matches `values`, the segment values of each player in the period."""
    assert get_segment_values(board) == values
    for dimension, value in sorted(
        {pair for player_values in values.values() for pair in player_values.items()}
    ):
        members = {
            player for player, player_values in values.items() if player_values.get(dimension) == value
        }
        assert_segment_matches(board, dimension, value, members, **options)
