"""Segments against a plain model, while scores fall, players move, and calls are killed."""

import random
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import cutline
from cutline import Entry
from cutline.client.backend import get_backend
from support.fault_injection import FaultInjector, SimulatedKill
from support.leaks import connect_raw, find_keys_containing
from support.segments import assert_segment_matches, assert_segments_match, get_segment_values

KINDS = [
    {"keep": "latest"},
    {"keep": "sum", "ties": "shared", "shards": 3},
    {"keep": "best", "ties": "random", "order": "low", "tiebreak": "high"},
    {"keep": "latest", "ties": "last", "periods": ["all", "monthly"], "shards": 2},
]


def generate_values(rng):
    values = {"country": rng.choice("AAAAABBC"), "age": str(rng.randrange(2))}
    return {name: value for name, value in values.items() if rng.random() < 0.7}


@pytest.mark.parametrize("seed", range(len(KINDS)))
@pytest.mark.slow
def test_segments_stay_correct_under_churn(db, default_url, prefix, seed):
    rng, values = random.Random(seed), {}
    board = db.create_board(
        "arena", exact=10, segments=["country", "age"], segment_exact=2, **KINDS[seed % 4]
    )
    parts = 1 if board.options.keep == "sum" else 4
    tiebreak = (lambda: rng.randrange(2)) if board.options.tiebreak else lambda: None
    with cutline.connect(default_url, prefix=prefix) as other:
        reader = other.board("arena")
        for round_index in range(4):
            rows = []
            for _ in range(rng.choice([30, 1500])):
                player = f"p{rng.randrange(900)}"
                score = rng.choice([0, 7, rng.randrange(4000) / parts])
                named = generate_values(rng) if player not in values or rng.random() < 0.1 else {}
                values[player] = values.get(player, {}) | named
                rows.append(Entry(player, score - 300 * round_index, tiebreak=tiebreak(), segments=named))
            board.submit_many(rows)
            for row in list(board.segment("country", "A").export())[: rng.choice([3, 70])]:
                if rng.random() < 0.5:
                    board.move(row.player, {"country": "C"})
                    values[row.player]["country"] = "C"
                else:
                    db.erase(row.player)
                    del values[row.player]
            if settled := round_index % 2:
                board.promote()
            assert_segments_match(reader, values, settled=settled)
            assert board.audit().problems == []
        # A client with a warm cache and a new client give the same results.
        players = list(values)[:200]
        with cutline.connect(default_url, prefix=prefix) as fresh:
            late = fresh.board("arena").standings(players, segments=True)
        assert reader.standings(players, segments=True) == late
    assert board.audit(repair=True).ok
    assert_segments_match(board, values)


def test_readers_and_writers_on_threads_leave_correct_segments(db):
    board = db.create_board("arena", keep="latest", exact=5, segments="country", segment_exact=2)
    board.submit_many(Entry(n, n, segments={"country": n % 3}) for n in range(900))
    failures = []

    def run_client(seed):
        rng = random.Random(seed)
        try:
            for round_index in range(12):
                board.submit_many(
                    (rng.randrange(900), rng.randrange(900) - 60 * round_index) for _ in range(150)
                )
                for row in board.standings(rng.sample(range(900), 30), segments=True):
                    segment_standing = row.segments["country"]
                    assert (segment_standing.total, segment_standing.segment) == (
                        300,
                        str(int(row.player) % 3),
                    )
                assert [row.rank for row in board.segment("country", round_index % 3).top()] == [1, 2]
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=run_client, args=[seed]) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == [] and board.audit().problems == []
    assert_segments_match(board, {str(n): {"country": str(n % 3)} for n in range(900)})


def kill_at_each_round_trip(url, prefix, prepare, call):
    """Kill `call` at each round trip in turn and yield the board, until the call completes."""
    for round_trip_index in range(200):
        with (
            cutline.connect(url, prefix=prefix) as db,
            cutline.connect(url, prefix=prefix, timeout=0.3) as killed_db,
        ):
            board, finished = prepare(db), False
            killed_board = killed_db.board(board.name)
            FaultInjector(killed_db).kill(round_trip_index, delivered=round_trip_index % 2)
            with suppress(SimulatedKill):
                call(killed_db, killed_board)
                finished = True
            yield db, board
            db.drop_board(board.name)
        if finished:
            return
    raise AssertionError("the call never ended")


def test_a_killed_move_is_completed_or_undone_before_a_period_closes(plain_url, prefix):
    # More periods than one script takes, none of which has ended.
    days = [f"{datetime.now(UTC) + timedelta(days=n):%Y-%m-%d}" for n in range(2, 32)]

    def prepare_board(db):
        board = db.create_board("arena", periods=["daily"], segments="country")
        for name in days:
            board.period(name).submit("ada", 1, segments={"country": "DE"})
        return board

    outcomes = set()
    for _, board in kill_at_each_round_trip(
        plain_url, prefix, prepare_board, lambda _, x: x.move("ada", {"country": "FR"})
    ):
        board.period(days[0]).close(force=True)
        (country,) = {
            x for info in board.periods() for x in board.period(info.name).segment_counts("country")
        }
        board.submit("ada", 1)
        assert get_segment_values(board) == {"ada": {"country": country}}
        outcomes.add(country)
    assert outcomes == {"DE", "FR"}


def test_a_killed_refill_is_finished_by_the_promoter(plain_url, prefix):
    def prepare_board(db):
        board = db.create_board("arena", keep="latest", segments="country", segment_exact=2)
        board.submit_many(Entry(n, n, segments={"country": "DE"}) for n in range(500))
        board.submit_many((n, -n) for n in range(450, 500))
        return board

    for _, board in kill_at_each_round_trip(
        plain_url, prefix, prepare_board, lambda _, x: x.segment("country", "DE").top()
    ):
        board.promote()
        assert board.segment("country", "DE").standing(448).exact and board.audit().ok


@pytest.mark.slow
def test_an_erasure_leaves_no_id_in_any_segment_that_the_player_was_ever_in(plain_url, prefix):
    def prepare_board(db):
        board = db.create_board(
            "arena", keep="latest", periods=["all", "daily"], segments="country", segment_exact=1
        )
        board.submit("secret", 390, segments={"country": "DE"})
        board.submit_many(Entry(n, n, segments={"country": "DE"}) for n in range(400))
        board.move("secret", {"country": "FR"})
        board.remove("secret")
        assert find_keys_containing(plain_url, prefix, b"secret")
        return board

    for db, board in kill_at_each_round_trip(
        plain_url, prefix, prepare_board, lambda db, _: db.erase("secret")
    ):
        begun = "erasing" in str(connect_raw(plain_url).keys(f"{prefix}:*"))
        db.promote() if begun else db.erase("secret")
        assert not find_keys_containing(plain_url, prefix, b"secret") and board.audit().ok


def test_a_reader_notices_that_a_failover_lost_the_end_of_the_segment_log(db, default_url, prefix):
    board = db.create_board("arena", segments="country")
    board.submit("ada", 1, segments={"country": "DE"})
    with connect_raw(default_url) as raw, cutline.connect(default_url, prefix=prefix) as other:
        kept = {key: raw.dump(key) for key in raw.scan_iter(f"{prefix}:*")}
        board.submit("bo", 2, segments={"country": "DE"})
        assert board.segment("country", "DE").top()[0].player == "bo"
        for key, value in kept.items():
            raw.restore(key, 0, value, replace=True)
        other.board("arena").submit("cy", 2, segments={"country": "DE"})
    assert_segment_matches(board, "country", "DE", {"ada", "cy"})


@pytest.mark.parametrize("lost", ["segments:log", "segments:parts", "segments:0"])
def test_an_audit_finds_lost_segment_data_and_a_repair_fixes_it(db, default_url, lost):
    board = db.create_board("arena", segments="country", segment_exact=2)
    board.submit_many(Entry(n, n, segments={"country": n % 2}) for n in range(1500))
    board.submit(1500, 700, segments={"country": 0})
    with connect_raw(default_url) as raw:
        assert raw.delete(
            get_backend(board).handle.shards[0].get_period_shard("all").key_prefix + lost.encode()
        )
    assert not board.audit().ok and board.audit(repair=True).ok
    assert_segments_match(board, {str(n): {"country": str(n % 2)} for n in range(1501)})
