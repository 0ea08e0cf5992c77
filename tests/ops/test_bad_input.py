"""Bad input names its cause and changes nothing."""

import math
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pytest

import cutline

BAD_WRITES = [
    ("a", math.nan, {}, "NaN"),
    ("a", -math.inf, {}, "infinity"),
    ("a", Decimal("NaN"), {}, "NaN"),
    ("a", True, {}, "bool"),
    ("a", np.True_, {}, "bool"),
    ("a", "5", {}, "str"),
    ("a", None, {}, "None"),
    ("a", 1e300, {}, "too large"),
    ("a", np.int64(2**53 + 1), {}, "too large"),
    ("a", 101, {}, "max_score 100"),
    ("a", -1, {}, "min_score 0"),
    ("", 1, {}, "empty"),
    ("é" * 129, 1, {}, "258 bytes"),
    (True, 1, {}, "bool"),
    (1.0, 1, {}, "float"),
    (b"a", 1, {}, "bytes"),
    ("\ud800", 1, {}, "Unicode"),
    ("a", 1, {"at": datetime(2025, 1, 1)}, "time zone"),
    ("a", 1, {"at": datetime.now(UTC) + timedelta(days=2)}, "future"),
    ("a", 1, {"at": datetime(1500, 1, 1, tzinfo=UTC)}, "1800"),
    ("a", 1, {"tiebreak": 3}, "no second metric"),
    ("a", 1, {"previous": 3}, "untracked"),
    ("a", 1, {"idempotency_key": ""}, "idempotency_key"),
]

END_OF_TIME = datetime.max.replace(tzinfo=timezone(timedelta(hours=-5)))
BAD_OPTIONS = [
    ({"colour": "red"}, "unknown option 'colour'"),
    ({"keep": "most"}, "keep must be one of"),
    ({"exact": 0}, "exact must be"),
    ({"exact": True}, "exact must be"),
    ({"track": 1}, "track must be"),
    ({"periods": ["minutely"]}, "minutely"),
    ({"periods": []}, "at least one"),
    ({"timezone": "Mars/Olympus"}, "IANA"),
    ({"timezone": "localtime"}, "IANA"),
    ({"periods": [cutline.Season("s", datetime.now(UTC), END_OF_TIME)]}, "year 9999"),
    ({"badges": [0]}, "badge"),
    ({"badges": b"1"}, "must be a list"),
    ({"min_score": 5, "max_score": 1}, "above `max_score`"),
    ({"max_gain": 5}, "keep='sum'"),
    ({"track": False, "exact": "all"}, "track=False"),
]


def test_a_bad_write_is_named_and_changes_nothing(create_board):
    board = create_board(min_score=0, max_score=100)
    for player, score, details, cause in BAD_WRITES:
        with pytest.raises(cutline.InvalidInput, match=cause):
            board.submit(player, score, **details)
    assert board.count() == 0 and board.periods() == []


def test_a_bad_option_is_named_and_makes_no_board(db):
    for options, cause in BAD_OPTIONS:
        with pytest.raises(cutline.InvalidInput, match=cause):
            db.create_board("arena", **options)
    assert db.boards() == []


def test_a_bad_read_is_named(create_board, db):
    board = create_board()
    calls = {
        "n must be": lambda: board.top(-1),
        "offset must be": lambda: board.top(1, 0.5),
        "max_age": lambda: board.top(1, max_age=-1),
        "list of ids": lambda: board.standings("ada"),
        "at most 5,000": lambda: board.among(range(5001)),
        "cursor": lambda: board.page(2, "bm9uc2Vuc2U"),
        "above high": lambda: board.count_between(2, 1),
        "no period 'daily'": lambda: board.period("daily"),
        "top_percent": lambda: list(board.export(top_percent=0)),
        "interval must be": lambda: next(board.watch(interval=1e15)),
        "board's name": lambda: db.board(""),
    }
    for cause, call in calls.items():
        with pytest.raises(cutline.InvalidInput, match=cause):
            call()
    for call in (db.board, db.drop_board):
        with pytest.raises(cutline.BoardNotFound, match="nowhere"):
            call("nowhere")


def test_numpy_and_decimal_numbers_are_numbers(create_board):
    board = create_board()
    board.submit_many([(np.int64(1), np.float64(1.5)), (np.str_("b"), np.int32(7)), ("c", Decimal("2.25"))])
    assert [(row.player, row.score) for row in board.top()] == [("b", 7), ("c", 2.25), ("1", 1.5)]


def test_creating_a_board_again_opens_it_or_names_the_difference(create_board):
    create_board(keep="sum").submit("a", 1)
    assert create_board(keep="sum").count() == 1
    with pytest.raises(cutline.BoardExists, match="keep is 'sum', not 'latest'"):
        create_board(keep="latest")


@pytest.mark.parametrize("bad_value", [("x", math.nan), ("", 1), "ab", ("x",), None, {"x": 1, "y": 2}])
def test_a_batch_stops_at_a_bad_row(create_board, bad_value):
    board = create_board(keep="sum")
    with pytest.raises(cutline.BatchError, match="row 700") as caught:
        board.submit_many([(i, 1) for i in range(700)] + [bad_value, ("after", 1)])
    assert isinstance(caught.value.__cause__, cutline.InvalidInput)
    assert (caught.value.applied, list(caught.value.also_applied)) == (700, [])
    assert board.count() == 700


def test_a_batch_that_the_server_stops_says_exactly_which_rows_were_applied(create_board):
    board = create_board(max_score=100)
    with pytest.raises(cutline.BatchError, match=r"row 900 .*max_score") as caught:
        board.submit_many((i, 101 if i == 900 else 1) for i in range(4000))
    applied = {*range(caught.value.applied), *caught.value.also_applied}
    assert {int(row.player) for row in board.export()} == applied and 900 not in applied
    assert board.options.shards > 1 or applied == set(range(900))


def test_a_batch_whose_source_fails_keeps_the_rows_before(create_board):
    def iter_rows():
        yield from [("a", 1), ("b", 2)]
        raise OSError("disk went away")

    board = create_board()
    with pytest.raises(cutline.BatchError, match="disk went away") as caught:
        board.submit_many(iter_rows())
    assert caught.value.applied == board.count() == 2


@pytest.mark.parametrize("seconds", ["x", -1, float("nan"), Decimal("1e999999999")])
def test_a_bad_time_limit_is_named(create_board, seconds):
    with pytest.raises(cutline.InvalidInput, match="seconds"):
        create_board().promote(seconds=seconds)


def test_a_decimal_is_checked_against_the_limit_by_its_value_and_not_its_exponent(create_board):
    board = create_board()
    assert board.submit("a", Decimal("0E+30")).score == 0
    with pytest.raises(cutline.InvalidInput, match="too large"):
        board.submit("a", Decimal(2**53) + Decimal("0.5"))
