"""Segments: input validation, round-trip counts, and the effects of `configure`."""

import asyncio
import io
from datetime import UTC, datetime

import pytest

import cutline
from cutline import BatchError, Conflict, Entry, InvalidInput
from cutline.archive import archive
from cutline.files import export_file, import_file
from support.boards import BOARD_VARIANTS, dump_board, populate_board
from support.fault_injection import FaultInjector, SimulatedKill
from support.leaks import connect_raw
from support.segments import assert_segments_match, get_segment_values
from support.servers import FaultProxy

DAY = datetime(2025, 3, 3, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": list("abcdefghi")}, "at most 8 dimensions"),
        ({"segments": ["a:b"]}, "no colon"),
        ({"segments": ["age", "Age"]}, "another dimension"),
        ({"segments": ["Rank"]}, "column of every export"),
        ({"segments": ["age"], "track": False}, "track=False"),
        ({"segments": ["age"], "segment_exact": 0}, "segment_exact"),
    ],
)
def test_bad_options_are_refused_by_name(db, options, message):
    with pytest.raises(InvalidInput, match=message):
        db.create_board("arena", **options)


def test_bad_values_are_refused_by_name_and_any_text_is_a_value(db):
    board, plain = db.create_board("arena", segments="country"), db.create_board("plain")
    board.submit("one", 1, segments={"country": 1})
    for segments, message in [
        ({"land": "DE"}, "no dimension 'land'; its dimensions are country"),
        ({"country": ""}, "is empty"),
        ({"country": True}, "text or an int"),
        ({"country": 1.0}, "text or an int"),
        ({"country": ["DE"]}, "text or an int"),
        ({"country": "é" * 129}, "too long"),
        ({"country": "\ud800"}, "Unicode"),
        ("DE", "must map"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            board.submit("ada", 1, segments=segments)
    with pytest.raises(InvalidInput, match="it has no segments"):
        plain.submit("ada", 1, segments={"country": "DE"})
    with pytest.raises(InvalidInput, match="no dimension"):
        board.segment("land", "DE")
    assert (board.count(), plain.count(), board.segment("country", "XX").top()) == (1, 0, [])
    values = ["de", "DE", " DE", "a:b=c", "nul\0in", "{x}", "日本", "é" * 128]
    board.submit_many(Entry(n, n, segments={"country": value}) for n, value in enumerate(values))
    assert board.segment_counts("country") == dict.fromkeys(["1", *values], 1)


def test_a_segment_view_is_read_only(db):
    board = db.create_board("arena", periods=["all", "daily"], segments="country")
    board.submit("ada", 1, segments={"country": "DE"})
    view = board.segment("country", "FR").period("daily")
    for call in (
        lambda: view.submit("ada", 2),
        lambda: view.remove("ada"),
        lambda: view.ban("ada"),
        view.drop,
    ):
        with pytest.raises(InvalidInput, match="whole board"):
            call()
    assert [(x.players, y.players) for x, y in zip(board.periods(), view.periods(), strict=True)] == [
        (1, 0)
    ] * 2


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.slow
def test_one_value_past_the_limit_is_refused_by_name(db, shards):
    board = db.create_board("arena", segments=["club", "age"], shards=shards)
    with pytest.raises(BatchError, match=r"'club' .* at most 10,000 values") as stop:
        board.submit_many(Entry(n, n, segments={"club": f"c{n}"}) for n in range(10_001))
    # Shards advance independently, so with several the refused row need not be the last one.
    refused_row = stop.value.applied
    assert f"no room for 'c{refused_row}'" in str(stop.value) and board.standing(refused_row) is None
    assert list(stop.value.also_applied) == list(range(refused_row + 1, 10_001))
    assert board.count() == len(board.segment_counts("club")) == 10_000
    assert shards > 1 or refused_row == 10_000
    with pytest.raises(InvalidInput, match="no room for 'new'"):
        db.board("arena").submit(5, 99, segments={"age": 1, "club": "new"})
    assert board.submit(5, 98, segments={"club": "c6"}).score == 98
    assert [row.player for row in board.segment("club", "c6").top()] == ["5", "6"]


def test_only_an_applied_write_moves_a_player(db):
    board = db.create_board("arena", segments="country", max_score=100)
    board.submit("ada", 50, segments={"country": "DE"}, idempotency_key="k")
    assert board.submit("ada", 10, segments={"country": "FR"}).score == 50
    board.submit("ada", 50, segments={"country": "DE"}, idempotency_key="k")
    with pytest.raises(Conflict):
        board.submit("ada", 50, segments={"country": "IT"}, idempotency_key="k")
    with pytest.raises(InvalidInput, match="max_score"):
        board.submit("ada", 101, segments={"country": "IT"})
    assert_segments_match(board, {"ada": {"country": "FR"}})


def test_a_live_board_gains_dimensions_and_periods_under_a_stale_client(db):
    board = db.create_board("arena")
    stale, reader = db.board("arena"), db.board("arena")
    board.submit_many((n, n) for n in range(300))
    board.configure(segments=["country"], segment_exact=1)
    stale.submit_many(Entry(n, 0, segments={"country": "DE"}) for n in range(200))
    assert reader.segment("country", "DE").top()[0].player == "199"

    assert board.configure(segments=["age", "country"], periods=["all", "daily"]).segments == (
        "country",
        "age",
    )
    with pytest.raises(InvalidInput, match="not removed"):
        board.configure(segments=["age"])
    stale.submit(7, 1, at=DAY)
    stale.submit(7, 1, segments={"age": 30})
    assert get_segment_values(board.period("2025-03-03")) == {"7": {"country": "DE"}}
    assert get_segment_values(board.period("daily")) == {"7": {"country": "DE", "age": "30"}}

    board.configure(segment_exact=150)
    board.promote()
    assert reader.segment("country", "DE").standing(50).exact and board.audit().ok


def test_retention_deletes_a_periods_segments_and_keeps_the_players_values(db, default_url, prefix):
    board = db.create_board("arena", periods=["daily"], retain=1, segments="country")
    board.submit_many(Entry(n, n, DAY, segments={"country": "DE"}) for n in range(1500))
    board.submit(1, 1, at=DAY.replace(day=4))
    board.promote()
    with pytest.raises(cutline.PeriodClosed):
        board.period("2025-03-03").segment("country", "DE").count()
    with connect_raw(default_url) as raw:
        assert raw.keys(f"{prefix}:*2025-03-03*") == []
    board.submit(2, 2)
    assert board.segment_counts("country") == {"DE": 1}


def test_a_copy_keeps_the_segments_that_it_is_given(db):
    board = populate_board(db, **BOARD_VARIANTS["sum-last"][1])
    assert dump_board(board.copy_to("same", shards=2)) == dump_board(board)
    fewer = board.copy_to("fewer", segments=["land"], periods=["all"])
    assert fewer.segment_counts("land") == board.segment_counts("land")
    assert board.copy_to("none", segments=[]).count() == board.count()


@pytest.mark.parametrize(("shards", "players"), [(1, 20), (1, 3000), (4, 3000)])
def test_all_of_a_players_standings_take_one_round_trip(default_url, prefix, shards, players):
    with FaultProxy(default_url) as proxy, cutline.connect(proxy.url, prefix=prefix) as db:
        board = db.create_board("arena", shards=shards, exact=100, segments=["country", "age"])
        board.submit_many(Entry(n, n, segments={"country": n % 50, "age": n % 2}) for n in range(players))
        board.standings(range(10), segments=True)
        board.submit(6, 7, standing=False)
        before = proxy.round_trips
        standing = board.standing(5, segments=True)
        assert proxy.round_trips - before == 1
        assert standing.segments["age"].total == players // 2


def test_with_max_age_equal_scores_get_one_answer_in_a_segment(db):
    board = db.create_board("arena", shards=3, segments="country")
    board.submit_many(Entry(n, n, segments={"country": "DE"}) for n in range(100))
    germany = board.segment("country", "DE")
    live, cached = germany.standing(99), germany.standing(99, max_age=60)
    assert (live.exact, live.age, cached.exact, cached.top_percent) == (True, None, False, 1)
    assert 0 < cached.age < 60
    board.submit_many(Entry(n, 50, segments={"country": "DE"}) for n in range(100, 400))
    board.submit("french", 50, segments={"country": "FR"})
    rows = [germany.standing(n, max_age=60) for n in range(100, 130)]
    rows += [row.segments["country"] for row in board.standings(range(130, 160), max_age=60, segments=True)]
    rows += [germany.standing_of(50, max_age=60)]
    assert {(row.total, row.top_percent_low, row.top_percent_high) for row in rows} == {(100, 50, 50)}
    assert germany.standing("french", max_age=60) is None


@pytest.mark.parametrize("operation", ["ban", "remove", "drop", "archive"])
def test_values_from_before_a_board_had_periods_outlive_the_all_time_score(db, operation, tmp_path):
    board = db.create_board("arena", segments="country")
    board.submit("ada", 1, segments={"country": "DE"})
    board.configure(periods=["all", "daily"])
    {
        "ban": lambda: (board.ban("ada"), board.unban("ada")),
        "remove": lambda: board.remove("ada"),
        "drop": board.period("all").drop,
        "archive": lambda: archive(board.period("all"), tmp_path, delete=True),
    }[operation]()
    assert board.count() == 0
    board.submit("ada", 2)
    assert get_segment_values(board.period("daily")) == {"ada": {"country": "DE"}}


def test_move_knows_a_player_from_before_the_dimension_and_stores_no_unknown_player(db):
    board = db.create_board("arena", periods=["daily"])
    board.submit("ada", 1, at=DAY)
    board.period("2025-03-03").close()
    board.configure(segments="country")
    assert [board.move(player, {"country": "DE"}) for player in ("ghost", "ghost", "ada")] == [
        False,
        False,
        True,
    ]
    board.submit_many({"ada": 1, "ghost": 1})
    assert board.segment_counts("country") == {"DE": 1}

    plain = db.create_board("plain", segments="country")
    plain.submit("ada", 1)
    plain.period("all").close()
    with pytest.raises(cutline.PeriodClosed):
        plain.move("ada", {"country": "DE"})
    assert not plain.move("ghost", {"country": "DE"})


def test_retrying_a_killed_write_finishes_its_move(db, default_url, prefix):
    board = db.create_board("arena", periods=["all", "yearly"], segments="country")
    board.submit("ada", 1, segments={"country": "DE"})
    with cutline.connect(default_url, prefix=prefix) as killed_db, pytest.raises(SimulatedKill):
        FaultInjector(killed_db).kill(b"HLEN")
        killed_db.board("arena").period("all").submit(
            "ada", 2, segments={"country": "FR"}, idempotency_key="k"
        )
    assert board.period("yearly").segment_counts("country") == {"DE": 1}
    assert board.period("all").submit("ada", 2, segments={"country": "FR"}, idempotency_key="k").replayed
    assert board.period("yearly").segment_counts("country") == {"FR": 1}


def test_a_new_dimension_is_in_a_stale_clients_export_and_doubles_no_import(db):
    file = b"player,score,land\nada,5,DE\n"
    import_file(db, "arena", io.BytesIO(file), options={"keep": "sum"}, segments=None)
    stale, board = db.board("arena"), db.board("arena")
    board.configure(segments="land")
    assert import_file(db, "arena", io.BytesIO(file), segments="land").rows_applied == 0
    board.submit_many([Entry("ada", 0, segments={"land": "FR"})])
    export_file(stale, exported := io.BytesIO())
    header, row = (line.split(b",") for line in exported.getvalue().splitlines())
    assert (header[-1], row[2], row[-1]) == (b"land", b"5", b"FR")


def test_concurrent_asyncio_calls_keep_their_own_segments(db, default_url, prefix):
    async def main():
        async with cutline.aio.connect(default_url, prefix=prefix) as other:
            board = await other.create_board("arena", segments="country")
            writes = [board.submit(n, n, segments={"country" if n else "land": n % 2}) for n in range(9)]
            written = await asyncio.gather(*writes, return_exceptions=True)
            reads = [board.segment("country", value).standing(3) for value in (0, 1)]
            return written, await asyncio.gather(*reads, board.standing(3), board.standing(3, segments=True))

    written, (absent, inside, plain, two_segments) = asyncio.run(main())
    assert isinstance(written[0], InvalidInput) and [row.score for row in written[1:]] == list(range(1, 9))
    assert (absent, inside.rank, plain.segments, two_segments.segments) == (
        None,
        3,
        None,
        {"country": inside},
    )
