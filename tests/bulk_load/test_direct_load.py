"""A direct load stores the same records as the write script, and falls back to it on a concurrent write."""

import io
import random
from bisect import bisect_right
from datetime import UTC, datetime, timedelta

import pytest
import redis

import cutline
from cutline.bulk_load import load_order
from cutline.files import import_file
from cutline.ops.write import batches
from cutline.storage.codec.values import compute_digest, get_shard_index
from support.pages import read_records
from support.servers import FaultProxy

DISTRIBUTIONS = {
    "heavy tail": lambda rng: int(rng.paretovariate(0.4)) % 2**53,
    "mostly zero": lambda rng: rng.choice([0, 0, 0, -0.0, 1, 3.5]),
    "narrow": lambda rng: 10**9 + rng.randrange(300),
    "signed floats": lambda rng: rng.gauss(0, 1) * 10 ** rng.randint(-300, 12),
    "thousandths": lambda rng: round(rng.uniform(-2, 2) * 10 ** rng.randrange(13), rng.randrange(5)),
    "size limits": lambda rng: (
        rng.choice([-1, 1]) * (2 ** rng.choice([7, 15, 23, 31, 39, 47, 53]) - rng.randrange(2))
    ),
}


def build_csv(rows):
    return io.BytesIO("".join(",".join(map(str, row)) + "\n" for row in rows).encode())


def load(db, rows, **arguments):
    return import_file(db, "b", build_csv(rows), player=1, score=2, header=False, **arguments)


def assert_bounds_match(board, scores):
    """Assert that the audit passes, and that the bounds of a sample of `scores` are correct and tight."""
    assert board.audit().ok
    sort_values = sorted(score * board.options.sign for score in scores)
    for sort_value in sort_values[:: len(sort_values) // 60]:
        standing = board.standing_of(sort_value * board.options.sign)
        low, high = (
            round(p * len(sort_values) / 100) for p in (standing.top_percent_low, standing.top_percent_high)
        )
        assert low <= bisect_right(sort_values, sort_value) <= high <= low + 64 * board.options.shards


@pytest.fixture
def write_path_calls(monkeypatch):
    """Record each call of the ordinary write path."""
    uses, original_load_rows = [], batches.load_rows

    def load(*args, **kwargs):
        uses.append(args)
        return original_load_rows(*args, **kwargs)

    monkeypatch.setattr(batches, "load_rows", load)
    return uses


@pytest.mark.parametrize("order", ["high", "low"])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_bounds_hold_after_a_direct_load_and_after_later_writes(db, write_path_calls, name, order):
    rng = random.Random(name)
    scores = {f"p{n}": DISTRIBUTIONS[name](rng) for n in range(3000)}
    load(db, scores.items(), options={"exact": 20, "order": order, "keep": "latest"})
    board = db.board("b")
    assert not write_path_calls
    assert {row.player: row.score for row in board.export()} == scores
    assert_bounds_match(board, scores.values())
    changes = {f"p{n}": DISTRIBUTIONS[name](rng) for n in range(2000, 3500)}
    board.submit_many(changes)
    assert_bounds_match(board, (scores | changes).values())


@pytest.mark.parametrize("options", [{"tiebreak": "high"}, {"ties": "shared"}, {"keep": "sum"}], ids=str)
@pytest.mark.slow
def test_records_are_byte_for_byte_those_of_the_write_script(
    db, default_url, prefix, write_path_calls, options
):
    rng, now = random.Random(3), datetime.now(UTC)
    kinds = [DISTRIBUTIONS[name] for name in (["narrow"] if "keep" in options else DISTRIBUTIONS)]
    rows = [
        (
            rng.randrange(900),
            rng.choice(kinds)(rng),
            now - timedelta(microseconds=n + 2 ** (n % 52)),
            n % 5 - 2,
        )
        for n in range(2000)
    ]
    board, second = db.create_board("b", exact=10, **options), "tiebreak" in options

    def read_stored_records():
        with redis.Redis.from_url(default_url) as client:
            return read_records(client, prefix)

    load(db, rows, time=3, tiebreak=4 if second else None)
    filled = read_stored_records()
    assert (len(filled), write_path_calls) == (board.count(), [])
    for field in filled:
        board.remove(field.decode())
    in_time_order = sorted(rows, key=lambda row: row[2])
    board.submit_many(cutline.Entry(*row[: 4 if second else 3]) for row in in_time_order)
    if "keep" not in options:
        # An update keeps the record's old tag where the score fits, so each final score is inserted again.
        final_rows = list(board.export())
        for row in final_rows:
            board.remove(row.player)
        board.submit_many(cutline.Entry(x.player, x.score, x.reached, x.tiebreak) for x in final_rows)
    assert read_stored_records() == filled


def test_a_shard_that_has_none_of_the_best_players_still_gets_its_own_top_rows(db, write_path_calls):
    scores = {str(n): n + 10_000 * get_shard_index(compute_digest(b"%d" % n), 2) for n in range(2000)}
    load(db, scores.items(), options={"exact": 20, "shards": 2})
    assert not write_path_calls
    assert_bounds_match(db.board("b"), scores.values())


@pytest.mark.parametrize("after_rows", [0, 10, 2000])
def test_a_concurrent_write_switches_the_load_to_the_write_script(db, write_path_calls, after_rows):
    board = db.create_board("b", keep="sum", exact=20)
    scores, added = {str(n): n % 700 for n in range(5000)}, []

    def write_during_load(row_count, total):
        if row_count >= after_rows and not added:
            added.append(board.submit_many((str(n), 1000) for n in range(50)))

    load(db, scores.items(), progress=write_during_load)
    scores |= {str(n): n + 1000 for n in range(50)}
    assert write_path_calls
    assert {row.player: row.score for row in board.export()} == scores
    assert_bounds_match(board, scores.values())


def test_a_concurrent_segment_move_of_a_tier_player_is_not_overwritten(db):
    board, moves = db.create_board("b", exact=20, segments=["country"]), []

    def move_during_load(row_count, total):
        if row_count and not moves:
            moves.extend(board.move(n, {"country": "FR"}) for n in range(2990, 3000))

    load(db, [(n, n, "DE") for n in range(3000)], segments={"country": 3}, progress=move_during_load)
    assert moves == [True] * 10
    assert len(list(board.segment("country", "FR").export())) == 10
    assert board.audit().ok


@pytest.mark.parametrize("has_earlier_ban", [False, True])
def test_players_who_are_banned_during_a_load_are_not_stored(db, write_path_calls, has_earlier_ban):
    board, is_banned = db.create_board("b", exact=20), []
    if has_earlier_ban:
        board.ban("absent")

    def ban_during_load(row_count, total):
        if row_count and not is_banned:
            is_banned.append(board.ban(7) == {})

    load(db, [(n, n) for n in range(3000)], progress=ban_during_load)
    assert (is_banned, board.standing(7), board.count()) == ([True], None, 2999)


def test_a_ban_of_an_absent_player_allows_a_direct_load(db, write_path_calls):
    db.create_board("b", exact=20).ban("absent")
    load(db, [(n, n) for n in range(3000)])
    assert (db.board("b").count(), write_path_calls) == (3000, [])


def test_a_direct_load_leaves_no_maintenance_due_between_its_calls(db, write_path_calls):
    board = db.create_board("b", exact=20)
    load(db, [(n, n) for n in range(30_000)], progress=lambda row_count, total: board.promote())
    assert not write_path_calls
    assert_bounds_match(board, range(30_000))


def test_rows_are_loaded_whole_when_pages_span_fetched_blocks(db, write_path_calls, monkeypatch):
    monkeypatch.setattr(load_order, "_MAX_ROWS_PER_FETCH", 500)
    scores = {f"player_{n}": n * 7919 % 5000 for n in range(4000)}
    load(db, scores.items(), options={"exact": 600})
    assert not write_path_calls
    assert {row.player: row.score for row in db.board("b").export()} == scores
    assert_bounds_match(db.board("b"), scores.values())


def test_an_interrupted_direct_load_is_consistent_and_resumes_as_a_direct_load(db, write_path_calls):
    def interrupt_load(row_count, total):
        if row_count > 2000:
            raise KeyboardInterrupt

    rows = [(n, n * n) for n in range(6000)]
    with pytest.raises(KeyboardInterrupt):
        load(db, rows, options={"exact": 20}, progress=interrupt_load)
    board = db.board("b")
    assert_bounds_match(board, [row.score for row in board.export()])
    board.promote()
    assert 2000 < load(db, rows).rows_applied_earlier < 6000
    assert not write_path_calls
    assert_bounds_match(board, [score for _, score in rows])
    assert len(board.around(3000, 3)) == 7


def test_a_direct_load_whose_reply_is_lost_is_not_applied_twice(default_url, prefix, write_path_calls):
    with FaultProxy(default_url) as proxy, cutline.connect(proxy.url, prefix=prefix) as db:
        proxy.drop_replies(count=2, matching=b"band_count", skip=1)
        load(db, [(n, n) for n in range(3000)], options={"exact": 20, "keep": "sum"})
        assert (proxy.dropped, write_path_calls) == (2, [])
        assert_bounds_match(db.board("b"), range(3000))
        db.drop_board("b")
