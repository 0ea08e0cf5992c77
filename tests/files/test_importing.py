"""Imports through the library, on real servers."""

import io
import random
import uuid
from contextlib import suppress
from datetime import UTC, datetime

import pytest

import cutline
from cutline import BoardExists, InvalidInput, PeriodClosed
from cutline.files import ImportStopped, export_file, import_file


class ImportInterrupted(BaseException):
    pass


def build_csv(rows, header="player,score"):
    return io.BytesIO("\n".join([header, *(",".join(map(str, row)) for row in rows)]).encode())


def list_rows(board):
    return [(row.rank, row.player, row.score, row.tiebreak) for row in board.export()]


def generate_events(count, players, seed=1):
    """Generate rows with few distinct scores, to cause many ties, and with every stored form of an id."""
    rng = random.Random(seed)
    uuids = [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(players)]
    forms = [str, "00{}".format, "선수{}".format, lambda n: f"{'é' * 40}{n}", uuids.__getitem__]
    forms += [lambda n: uuids[n].upper(), lambda n: uuids[n][:20].upper() + uuids[n][20:]]
    return [(forms[n % 7](n), rng.randint(-2, 6) / 2) for n in (rng.randrange(players) for _ in range(count))]


def make_interrupting_callback(rows):
    def on_progress(row_count, total):
        if row_count >= rows:
            raise ImportInterrupted

    return on_progress


@pytest.mark.parametrize(
    "options",
    [
        {"keep": "best"},
        {"keep": "best", "exact": "all"},
        {"keep": "best", "ties": "random", "tiebreak": "high", "shards": 2},
        {"keep": "sum", "decimals": 1},
        {"keep": "sum", "shards": 3},
        {"keep": "latest", "ties": "last", "order": "low"},
        {"keep": "sum", "ties": "shared", "tiebreak": "low"},
    ],
    ids=str,
)
@pytest.mark.parametrize("empty", [True, False])
@pytest.mark.slow
def test_an_import_gives_the_board_that_submitting_each_row_would(db, options, empty):
    options = {"exact": 20, **options}
    second = options.get("tiebreak")
    rows = [(player, score, n % 3) for n, (player, score) in enumerate(generate_events(3000, 900))]
    expected = db.create_board("expected", **options)
    for board in () if empty else (expected, db.create_board("b", **options)):
        board.submit("0", 1, tiebreak=1 if second else None)
    expected.submit_many(cutline.Entry(p, s, tiebreak=t if second else None) for p, s, t in rows)
    report = import_file(db, "b", build_csv(rows, "player,score,tiebreak"), options=options)
    board = db.board("b")
    assert (report.created, report.rows_applied, report.players) == (empty, 3000, expected.count())
    assert list_rows(board) == list_rows(expected)
    assert None not in board.standings([player for player, *_ in rows[:200]])
    assert board.audit().ok


@pytest.mark.parametrize("server", ["default_url", "cluster_url"])
@pytest.mark.slow
def test_a_stopped_import_resumes_with_its_ties_in_order_and_is_never_doubled(request, server, prefix):
    rows, options = generate_events(12_000, 5000), {"keep": "sum", "exact": 50}
    with cutline.connect(request.getfixturevalue(server), prefix=prefix) as db:
        expected = db.create_board("expected", **options)
        for again in (False, True):
            expected.submit_many(rows)
            with pytest.raises(ImportInterrupted):
                import_file(
                    db,
                    "b",
                    build_csv(rows),
                    options=options,
                    again=again,
                    progress=make_interrupting_callback(1500),
                )
            report = import_file(db, "b", build_csv(rows))
            assert 1500 <= report.rows_applied_earlier == len(rows) - report.rows_applied < len(rows)
            assert import_file(db, "b", build_csv(rows)).rows_applied == 0
            assert list_rows(db.board("b")) == list_rows(expected)


@pytest.mark.parametrize("options", [{"exact": 10}, {"max_gain": 1}], ids=["filled", "row by row"])
def test_two_runs_of_one_file_in_parallel_apply_each_row_once(db, options):
    rows, others = [(n, 1) for n in range(5000)], []

    def import_concurrently(row_count, total):
        if row_count and not others:
            others.append(import_file(db, "b", build_csv(rows)))

    with suppress(ImportStopped):
        import_file(
            db, "b", build_csv(rows), options={"keep": "sum", **options}, progress=import_concurrently
        )
    assert others[0].rows_applied > 0
    assert [row.score for row in db.board("b").export()] == [1] * 5000


def test_a_file_is_applied_again_where_that_counts_nothing_twice(db):
    for score in (1, 2, 1):
        import_file(db, "b", build_csv([("a", score)]), options={"keep": "latest"})
        assert db.board("b").standing("a").score == score


def test_imported_rows_lose_ties_to_earlier_writes_and_win_them_from_later_ones(db):
    board = db.create_board("b")
    board.submit("z", 1)
    import_file(db, "b", build_csv([("y", 1), ("x", 1)]))
    import_file(db, "b", build_csv([("w", 1)]))
    board.submit("v", 1)
    assert [row.player for row in board.top(5)] == list("zyxwv")


def test_times_pick_periods_in_the_board_s_zone_and_break_ties_in_any_row_order(db):
    rows = [("a", 5, "2025-03-10 00:30"), ("b", 5, "2025-03-10T04:00Z"), ("c", 5, "2025-03-11")]
    rows += [("c", 5, "2025-03-10T03:59Z")]
    options = {"periods": ["all", "daily"], "timezone": "America/New_York"}
    import_file(db, "b", build_csv(rows, "player,score,at"), options=options, time="at")
    board = db.board("b")
    assert [row.player for row in board.top(3)] == ["c", "b", "a"]
    days = {"2025-03-09": 1, "2025-03-10": 2, "2025-03-11": 1}
    assert {info.name: info.players for info in board.periods()} == {"all": 3, **days}


SEASON = cutline.Season("s", datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, 0, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("last", "options", "arguments", "expected"),
    [
        (("b", "x", ""), {}, {}, "column 'score': 'x'"),
        (("b", 11, ""), {"max_score": 10}, {}, "max_score"),
        (("a", 6, ""), {"keep": "sum", "max_score": 10}, {}, "total of 'a'"),
        (("a", 2**53 - 4, ""), {"keep": "sum"}, {}, "total of 'a'"),
        (("b", 6, ""), {"keep": "sum", "max_gain": 5}, {}, "max_gain"),
        (("a", 6, ""), {"track": False}, {}, "untracked"),
        (("b", 1, "2999-01-01"), {}, {"time": 3}, "future"),
        (("b", 1, "1500-01-01"), {}, {"time": 3}, "earlier"),
        (("b", 1, "2024-01-01 00:01"), {"periods": [SEASON]}, {"time": 3}, "none of the board's seasons"),
        (("b", 1, "2024-01-02"), {"periods": "daily"}, {"time": 3, "period": "2024-01-01"}, "outside"),
    ],
)
def test_a_row_that_the_board_would_refuse_is_named_before_it_is_created(
    db, last, options, arguments, expected
):
    with pytest.raises(InvalidInput, match=f"line 3, .*{expected}"):
        import_file(
            db,
            "b",
            build_csv([("a", 5, "2024-01-01"), last], "player,score,at"),
            options=options,
            **arguments,
        )
    assert db.boards() == []


def test_rows_of_a_closed_period_count_in_their_others_and_with_no_other_refuse_the_file(db):
    rows = [("a", 1, "2024-01-01"), ("b", 1, "2024-02-01")]
    board = db.create_board("b", periods="monthly")
    two_period_board = db.create_board("both", periods=["all", "monthly"])
    for target in (board, two_period_board):
        target.period("2024-02").close()
    report = import_file(db, "both", build_csv(rows, "player,score,at"), time="at")
    assert (report.rows_applied, report.players, report.skipped) == (2, 2, ("2024-02",))
    with pytest.raises(InvalidInput, match=r"line 3, .* closed period '2024-02'"):
        import_file(db, "b", build_csv(rows, "player,score,at"), time="at")
    with pytest.raises(PeriodClosed):
        import_file(db, "b", build_csv(rows, "player,score,at"), period="2024-02")
    assert [info.players for info in board.periods()] == [0]


def test_a_total_that_meets_its_limit_stops_an_import_until_the_limit_is_raised(db):
    board = db.create_board("b", keep="sum", max_score=10)
    board.submit("7", 10)
    rows = [(n, 1) for n in range(100)]
    with pytest.raises(ImportStopped, match=r"total of '7'.* Run it again"):
        import_file(db, "b", build_csv(rows))
    board.configure(max_score=20)
    import_file(db, "b", build_csv(rows))
    assert [row.score for row in board.export()] == [11] + [1] * 99


@pytest.mark.parametrize("shards", [1, 4])
def test_banned_players_are_left_out_and_counted(db, shards):
    board = db.create_board("b", keep="sum", shards=shards)
    for player in ("7", "8"):
        board.ban(player)
    report = import_file(db, "b", build_csv([(n, 1) for n in range(3000)] + [(7, 1)] * 700))
    assert (report.rows_applied, report.rows_banned) == (2998, 702)
    assert [row.score for row in board.export()] == [1] * 2998


def test_given_options_must_agree_with_a_board_that_exists(db):
    db.create_board("b", keep="sum", order="low")
    with pytest.raises(BoardExists, match="keep is 'sum', not 'best'"):
        import_file(db, "b", build_csv([("a", 1)]), options={"keep": "best"})
    assert not import_file(db, "b", build_csv([("a", 1)]), options={"keep": "sum"}).created


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.csv", {}),
        ("a.csv.gz", {"ties": "last", "shards": 2}),
        ("a.jsonl", {"ties": "last", "order": "low", "tiebreak": "high"}),
        ("a.parquet", {"ties": "random", "keep": "sum"}),
        ("a.tsv", {"ties": "shared", "tiebreak": "low"}),
    ],
)
def test_an_export_imports_back_to_the_same_board(db, tmp_path, name, options):
    options = {"exact": 10, **options}
    board = db.create_board("a", **options)
    rows = generate_events(400, 300) + [
        (player, 0.1 + 0.2) for player in ("=1", "'=1", " a ", "a\nb", "Total")
    ]
    second = options.get("tiebreak")
    board.submit_many(cutline.Entry(*row, tiebreak=n % 2 if second else None) for n, row in enumerate(rows))
    assert export_file(board, tmp_path / name) == board.count()
    import_file(db, "b", tmp_path / name, options=options)
    assert list_rows(db.board("b")) == list_rows(board)
    if board.options.ties in ("first", "last"):
        import_file(db, "c", tmp_path / name, options=options, time="reached")
        assert list(db.board("c").export()) == list(board.export())
