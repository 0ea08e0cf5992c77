"""Only accepted writes register segment values, unused values are freed, and cached codes stay correct."""

import io
import itertools
import threading
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import sha1

import pytest

import cutline
from cutline import BatchError, Conflict, Entry, InvalidInput, PeriodClosed, PlayerBanned
from cutline.archive import archive, restore
from cutline.client.backend import get_backend
from cutline.files import import_file
from cutline.journal import Journal
from cutline.storage.codec.segment_codes import decode_label, is_segment
from cutline.storage.scripts.catalog import RENAME_BOARD
from support.fault_injection import FaultInjector, SimulatedKill
from support.leaks import connect_raw, find_keys_containing
from support.segments import assert_segments_match, get_segment_values

PAST = datetime(2021, 6, 1, tzinfo=UTC)


@pytest.fixture
def other_db(db, default_url, prefix):
    with cutline.connect(default_url, prefix=prefix) as connection:
        yield connection


def read_registered_values(url, board):
    """Return the code of each value that any shard has stored or reserved."""
    with connect_raw(url) as raw:
        return {
            decode_label(label)[1]: name
            for shard in get_backend(board).handle.shards
            for key in (shard.segment_values_key, shard.reserved_values_key)
            for name, label in raw.hgetall(key).items()
            if is_segment(name)
        }


def find_colliding_values():
    """Return two "club" values with the same preferred code. See lua/segments/register_labels.lua."""
    by_code = {}
    while True:
        value = f"v{len(by_code)}"
        code = int(sha1(f"club\0{value}".encode()).hexdigest()[:8], 16) % 65534
        if by_code.setdefault(code, value) != value:
            return by_code[code], value


OLD_VALUE, NEW_VALUE = find_colliding_values()


@pytest.mark.parametrize("shards", [1, 3])
def test_refused_and_repeated_writes_register_no_value(db, default_url, shards):
    options = {"keep": "sum", "periods": ["yearly"], "max_score": 100, "max_gain": 60}
    board = db.create_board("arena", segments=["club", "age"], shards=shards, **options)
    board.submit("ada", 50, segments={"club": "kept"}, idempotency_key="k")
    board.submit("ada", 1, at=PAST)
    board.period("2021").close()
    board.ban("eve")
    for number, (error, player, score, arguments) in enumerate(
        [
            (PlayerBanned, "eve", 1, {}),
            (InvalidInput, "ada", 55, {}),
            (InvalidInput, "bo", 61, {}),
            (PeriodClosed, "ada", 1, {"at": PAST}),
            (Conflict, "ada", 50, {"idempotency_key": "k"}),
        ]
    ):
        with pytest.raises(error):
            board.submit(player, score, segments={"club": f"refused{number}"}, **arguments)
    with pytest.raises(InvalidInput, match="no dimension"):
        board.submit("bo", 1, segments={"club": "refused", "land": "DE"})
    assert not board.move("ghost", {"club": "unknown player"})
    with pytest.raises(BatchError):
        board.submit_many(
            Entry(player, 1, segments={"age": age}) for player, age in [("bo", 1), ("eve", 2), ("eve", 3)]
        )
    assert read_registered_values(default_url, board).keys() == {"kept", "1"}
    assert board.submit("cy", 1, segments={"club": "refused0"}).score == 1
    assert board.segment_counts("club") == {"kept": 1, "refused0": 1}


@pytest.mark.parametrize("periods", [["all"], ["all", "yearly"]])
def test_an_import_registers_only_the_values_of_applied_rows(db, default_url, periods):
    board = db.create_board("arena", keep="sum", periods=periods, segments="club", max_score=10)
    import_file(db, "arena", io.BytesIO(b"player,score,club\nada,1,replaced\nada,8,kept\n"), segments="club")
    board.ban("eve")
    with pytest.raises(cutline.ImportStopped):
        file = io.BytesIO(b"player,score,club\neve,1,banned\nada,5,too much\n")
        import_file(db, "arena", file, segments="club")
    assert read_registered_values(default_url, board).keys() == {"kept"}


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.slow
def test_a_full_dimension_frees_the_values_that_no_player_has(db, default_url, shards):
    board = db.create_board("arena", segments="club", shards=shards)
    board.ban("eve")
    with pytest.raises(BatchError):
        board.submit_many(Entry("eve", 1, segments={"club": f"refused{n}"}) for n in range(10_000))
    board.submit_many(Entry(n, n, segments={"club": f"c{n}"}) for n in range(10_000))
    with pytest.raises(InvalidInput, match="no room"):
        board.submit("ada", 1, segments={"club": "new"})
    board.remove(1)
    board.submit("ada", 1, segments={"club": "new"})
    board.move(2, {"club": "c3"})
    import_file(db, "arena", io.BytesIO(b"player,score,club\nbo,1,imported\n"), segments="club")
    expected = {f"c{n}" for n in range(10_000)} - {"c1", "c2"} | {"new", "imported"}
    assert (
        board.segment_counts("club").keys() == read_registered_values(default_url, board).keys() == expected
    )


def test_values_of_ended_periods_the_assignments_and_the_journal_are_kept(db, default_url, prefix, tmp_path):
    board = db.create_board("arena", periods=["all", "yearly"], segments="club", journal=True, shards=2)
    board.submit("ada", 1, at=PAST, segments={"club": "ended"})
    board.move("ada", {"club": "journalled"})
    board.move("ada", {"club": "roster"})
    board.period("all").remove("ada")
    board.promote()
    assert read_registered_values(default_url, board).keys() == {"ended", "journalled", "roster"}
    board.submit("eve", 1, segments={"club": "secret-club"})
    db.erase("eve")
    with Journal(db, tmp_path / "journal.sqlite") as journal:
        journal.drain()
        history = [change.segments["club"] for change in journal.history("arena", "ada", period="all")[:3]]
    assert history == ["ended", "journalled", "roster"]
    # A timed pass frees values only because the erasure has asked for it.
    board.promote(seconds=10)
    assert read_registered_values(default_url, board).keys() == {"ended", "roster"}
    assert find_keys_containing(default_url, prefix, b"secret-club") == []


READS = {
    "standing": lambda x: x.standing("bo", segments=True).segments["club"].segment == NEW_VALUE,
    "cached standing": lambda x: (
        x.standing("bo", segments=True, max_age=60).segments["club"].segment == NEW_VALUE
    ),
    "cached view": lambda x: x.segment("club", OLD_VALUE).standing("bo", max_age=60) is None,
    "view": lambda x: [row.player for row in x.segment("club", OLD_VALUE).top()] == [],
    "view export": lambda x: list(x.segment("club", OLD_VALUE).entries()) == [],
    "counts": lambda x: x.segment_counts("club") == {NEW_VALUE: 1},
    "breakdown": lambda x: list(x.breakdown("club").snapshots) == [NEW_VALUE],
    "entries": lambda x: get_segment_values(x)["bo"] == {"club": NEW_VALUE},
    "export": lambda x: next(x.export(top_percent=40)).segment_values == {"club": NEW_VALUE},
}


def prepare_reuse(db, other_db, url, shards):
    """Return a board, a client that has cached OLD_VALUE's code, and a function that reuses the code."""
    board = db.create_board("arena", segments="club", shards=shards)
    stale = other_db.board("arena")
    stale.submit_many({"bo": 9, "cy": 2, "di": 1})
    stale.submit("bo", 9, segments={"club": OLD_VALUE})
    assert not any(read(stale) for read in READS.values())
    code = read_registered_values(url, board)[OLD_VALUE]

    def reuse_code():
        board.move("bo", {"club": None})
        board.promote()
        board.move("bo", {"club": NEW_VALUE})
        assert read_registered_values(url, board) == {NEW_VALUE: code}

    return board, stale, reuse_code


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("name", READS)
def test_a_stale_reader_never_shows_the_earlier_value_of_a_code(db, other_db, default_url, shards, name):
    _, stale, reuse_code = prepare_reuse(db, other_db, default_url, shards)
    reuse_code()
    assert READS[name](stale)


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("method", ["submit", "submit_many", "move"])
def test_a_stale_writer_never_stores_a_reused_code(db, other_db, default_url, shards, method):
    board, stale, reuse_code = prepare_reuse(db, other_db, default_url, shards)
    reuse_code()
    values = {"club": OLD_VALUE}
    match method:
        case "submit":
            stale.submit("cy", 2, segments=values)
        case "submit_many":
            stale.submit_many([Entry("cy", 2, segments=values), Entry("di", 1)])
        case "move":
            stale.move("cy", values)
    assert_segments_match(board, {"bo": {"club": NEW_VALUE}, "cy": values, "di": {}})


@pytest.mark.parametrize("shards", [1, 3])
def test_a_write_at_any_point_of_a_scan_keeps_its_value(db, other_db, default_url, prefix, shards):
    for round_trip_index in itertools.count():
        writer = db.create_board("arena", segments="club", shards=shards)
        writer.submit_many(Entry(n, n, segments={"club": OLD_VALUE}) for n in range(6))
        writer.submit_many(Entry(n, n, segments={"club": "other"}) for n in range(6))
        with cutline.connect(default_url, prefix=prefix) as cleanup_db:
            board, interrupter = cleanup_db.board("arena"), FaultInjector(cleanup_db)
            move = partial(writer.move, round_trip_index % 6, {"club": OLD_VALUE})
            interrupter.run_before(round_trip_index, move)
            board.promote()
        if interrupter.round_trips <= round_trip_index:
            break
        writer.submit("new", 1, segments={"club": NEW_VALUE})
        expected = {"other": 5, OLD_VALUE: 1, NEW_VALUE: 1}
        assert other_db.board("arena").segment_counts("club") == writer.segment_counts("club") == expected
        db.drop_board("arena")
    assert round_trip_index > 10 and read_registered_values(default_url, writer).keys() == {"other"}


@pytest.mark.slow
def test_a_scan_at_any_point_of_an_import_loses_no_value(db, default_url, prefix):
    file = b"player,score,club\nada,1,A\nbo,2,B\ncy,3,A\n"
    for round_trip_index in itertools.count(step=2):
        board = db.create_board("arena", segments="club", shards=2)
        with cutline.connect(default_url, prefix=prefix) as importer:
            (interrupter := FaultInjector(importer)).run_before(round_trip_index, board.promote)
            import_file(importer, "arena", io.BytesIO(file), segments="club")
        assert board.segment_counts("club") == {"A": 2, "B": 1}
        if interrupter.round_trips <= round_trip_index:
            break
        db.drop_board("arena")


@pytest.mark.parametrize(("shards", "periods"), [(1, ["all"]), (3, ["all", "daily"])])
@pytest.mark.slow
def test_a_killed_erasure_frees_every_value_that_only_its_player_had(
    db, default_url, prefix, shards, periods
):
    for round_trip_index in itertools.count(step=2):
        board = db.create_board("arena", segments="club", shards=shards, periods=periods)
        board.submit("eve", 1, at=PAST, segments={"club": "secret-1"})
        board.submit("eve", 2, segments={"club": "secret-2"})
        board.submit("ada", 1, segments={"club": "shared"})
        board.move("eve", {"club": "shared"})
        with cutline.connect(default_url, prefix=prefix, timeout=0.3) as killed_db, suppress(SimulatedKill):
            (interrupter := FaultInjector(killed_db)).kill(
                round_trip_index, delivered=round_trip_index % 4 / 4
            )
            killed_db.erase("eve")
        if interrupter.dead:
            db.erase("eve")
        assert find_keys_containing(default_url, prefix, b"secret") == []
        assert get_segment_values(board) == {"ada": {"club": "shared"}} and board.audit().ok
        if not interrupter.dead:
            break
        db.drop_board("arena")


def test_concurrent_writers_readers_and_scans_agree(db, default_url, prefix):
    board, failures = db.create_board("arena", segments="club", shards=2, periods=["all", "yearly"]), []

    def run_client(player):
        try:
            for value in [OLD_VALUE, f"own-{player}", NEW_VALUE, f"own-{player}"] * 6:
                board.submit(player, 1, segments={"club": value})
                board.promote()
                assert board.standing(player, segments=True).segments["club"].segment == value
                assert board.segment("club", value).standing(player)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=run_client, args=[player]) for player in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == []
    assert_segments_match(board, {player: {"club": f"own-{player}"} for player in "abc"})


def test_an_erasure_during_a_restore_does_not_stop_it(db, default_url, prefix, tmp_path):
    board = db.create_board("arena", segments="club")
    board.submit_many(Entry(player, 1, segments={"club": f"{player}-club"}) for player in ("ada", "eve"))
    location = archive(board, tmp_path).location
    with cutline.connect(default_url, prefix=prefix) as restorer:
        FaultInjector(restorer).run_before(RENAME_BOARD.digest, lambda: db.erase("eve"))
        restore(restorer, location, into="second")
    assert get_segment_values(db.board("second")) == {"ada": {"club": "ada-club"}}
    assert find_keys_containing(default_url, prefix, b"eve-club") == []
