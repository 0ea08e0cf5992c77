"""Single cases of a call that is killed or interleaved with another. test_schedules.py has random ones."""

import io
import math
import time
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pytest
import redis

import cutline
from cutline.archive import archive, restore
from cutline.client.backend import get_backend
from cutline.files import ImportStopped, import_file
from cutline.storage import scripts
from cutline.storage.scripts.loads import FILL
from support.fault_injection import FaultInjector, SimulatedKill

PLAYERS = {f"p{n}": n for n in range(6000)}
FILE = "player,score\n" + "".join(f"{player},1\n" for player in PLAYERS)


def make_march_date(day):
    return datetime(2025, 3, day, 12, tzinfo=UTC)


@pytest.fixture
def other(default_url, prefix):
    """Open a second connection, whose round trips `other.hook` interrupts."""
    with cutline.connect(default_url, prefix=prefix, timeout=2) as database:
        database.hook = FaultInjector(database)
        yield database


@pytest.fixture(params=[1, 3])
def shards(request):
    return request.param


#: Part of the key of every page of the period "all".
PAGE_KEY = b":all:p"


def run_in_second_step(other, trigger, action):
    other.hook.run_before(trigger, lambda: other.hook.run_before(trigger, action))


@pytest.mark.parametrize(
    "scan",
    [lambda day: list(day.export()), lambda day: list(day.entries()), lambda day: day.copy_to("copy")],
    ids=["export", "entries", "copy"],
)
@pytest.mark.parametrize("refilled", [False, True])
def test_a_scan_of_a_period_that_is_dropped_concurrently_raises(
    db, other, shards, scan, refilled, monkeypatch
):
    monkeypatch.setattr("cutline.ops.read.record_scan._BUCKETS_PER_STEP", 4)
    board = db.create_board("arena", periods="daily", retain=1, shards=shards)
    day = board.period("2025-03-01")
    day.submit_many(PLAYERS)
    run_in_second_step(
        other,
        b":2025-03-01:p",
        lambda: (
            (day.drop(), day.submit_many(PLAYERS))
            if refilled
            else board.submit("next", 1, at=make_march_date(2))
        ),
    )
    with pytest.raises(cutline.Conflict, match=r"dropped during|older than retain"):
        scan(other.board("arena").period("2025-03-01"))


def test_paging_through_a_period_that_is_dropped_concurrently_raises(db, shards):
    everyone = db.create_board("arena", shards=shards).period("all")
    everyone.submit_many({"a": 2, "b": 1})
    cursor = everyone.page(1).cursor
    everyone.drop()
    with pytest.raises(cutline.Conflict, match="dropped during"):
        everyone.page(1, cursor)


@pytest.mark.parametrize("offset", [0, 700])
def test_a_long_top_lists_a_player_who_moves_concurrently(db, other, shards, offset):
    board = db.create_board("arena", shards=shards)
    board.submit_many(PLAYERS)
    # From the top of a single shard, the first step takes no script.
    first = b"BYSCORE" if (shards, offset) == (1, 0) else scripts.LIST_TIER.digest
    other.hook.run_before(
        first, lambda: other.hook.run_before(scripts.LIST_TIER.digest, lambda: board.submit("p2000", 5000))
    )
    rows = other.board("arena").top(5000, offset)
    assert rows == board.top(5000, offset) and [row.rank for row in rows] == [
        *range(offset + 1, offset + 5001)
    ]
    assert ("p2000", 5000) in [(row.player, row.score) for row in rows]


@pytest.mark.parametrize("next_call", ["write", "promote"])
@pytest.mark.parametrize(
    ("shards", "step", "delivered", "dropped"),
    [
        (1, b"commit_leader", 1, True),
        (3, b"prepare", 0.5, False),
        (3, b"prepare", 1, False),
        (3, b"commit_leader", 1, True),
        (3, b"commit_follower", 0.7, True),
        (3, b"delete_records", 0.4, True),
    ],
)
@pytest.mark.slow
def test_a_drop_that_is_killed_is_finished_or_undone(db, other, shards, step, delivered, dropped, next_call):
    board = db.create_board("arena", periods=["all", "daily"], shards=shards)
    board.submit_many((player, score, make_march_date(1)) for player, score in PLAYERS.items())
    board.period("2025-03-02").submit("loads the script", 1), board.period("2025-03-02").drop()
    other.hook.kill(step, delivered)
    with pytest.raises(SimulatedKill):
        other.board("arena").period("2025-03-01").drop()
    day, left = board.period("2025-03-01"), 0 if dropped else len(PLAYERS)
    assert day.count() == left and "drop" in [shard.due for shard in day.info().shards]
    assert next_call == "write" or board.promote()
    assert board.submit_many((f"new{n}", 1, make_march_date(1)) for n in range(30)).skipped == ()
    board.promote()
    assert (day.count(), board.promote(), board.audit().complete) == (left + 30, 0, True)


def import_scores(db, **options):
    return import_file(db, "arena", io.BytesIO(FILE.encode()), **options)


def interrupt_import(row_count, total):
    if row_count > total / 3:
        raise SimulatedKill


@pytest.mark.parametrize(
    ("keep", "periods"), [("sum", ["all"]), ("sum", ["all", "monthly"]), ("best", ["all"])]
)
@pytest.mark.parametrize("progress", [None, interrupt_import])
@pytest.mark.slow
def test_no_checkpoint_outlives_a_drop(db, shards, keep, periods, progress):
    board = db.create_board("arena", keep=keep, periods=periods, shards=shards, exact=100)
    with suppress(SimulatedKill):
        import_scores(db, progress=progress)
    board.period(board.periods()[-1].name).drop()
    assert import_scores(db).rows_applied == len(PLAYERS)
    for info in board.periods():
        assert [entry.score for entry in board.period(info.name).entries()] == [1] * len(PLAYERS)
    assert keep == "best" or import_scores(db).rows_applied == 0


@pytest.mark.slow
def test_an_import_whose_period_is_dropped_under_it_says_so_and_can_be_run_again(db, shards):
    board = db.create_board("arena", keep="sum", periods=["all", "monthly"], shards=shards)
    drops = [board.period("all").drop]
    with pytest.raises(ImportStopped, match="dropped"):
        import_scores(db, progress=lambda row_count, total: row_count > total / 3 and drops and drops.pop()())
    import_scores(db)
    assert [row.score for name in ("all", "monthly") for row in board.period(name).entries()] == [1] * 12_000


def test_a_checkpoint_that_redis_7_2_stored_with_an_exponent_is_read(db, default_url):
    board = db.create_board("arena", keep="sum", periods=["all", "monthly"])
    with pytest.raises(SimulatedKill):
        import_scores(db, progress=interrupt_import)
    metadata_key = get_backend(board).handle.shards[0].metadata_key
    with redis.Redis.from_url(default_url) as raw:
        ((job, position),) = [pair for pair in raw.hgetall(metadata_key).items() if pair[0].endswith(b":1")]
        raw.hset(metadata_key, job, f"{int(position):e}")
    assert import_scores(db).rows_applied_earlier == int(position) and board.count() == len(PLAYERS)


def test_an_import_of_past_weeks_reports_the_newest_of_them(db):
    file = io.BytesIO(b"player,score,at\na,1,2025-03-03\nb,1,2025-03-10\nc,1,2025-03-11")
    report = import_file(db, "arena", file, options={"periods": "weekly"}, time="at")
    assert (report.period, report.players) == ("2025-W11", 2)


def test_a_ban_applies_in_a_copy_or_an_archive_that_it_overlaps(db, other, shards, tmp_path):
    board = db.create_board("arena", shards=shards)
    for number, call in enumerate(
        [
            lambda: other.board("arena").copy_to("second-0"),
            lambda: restore(db, archive(other.board("arena"), tmp_path).location, into="second-1"),
        ]
    ):
        board.submit_many({f"cheat{number}": 9, "fair": 1})
        other.hook.run_before(
            PAGE_KEY,
            lambda n=number: other.hook.run_before(1, lambda: board.ban(f"cheat{n}")),
        )
        call()
        second = db.board(f"second-{number}")
        assert f"cheat{number}" in second.bans() and [row.player for row in second.top()] == ["fair"]


def test_a_ban_succeeds_despite_a_full_journal_and_an_archive_lock(db, other, tmp_path):
    board = db.create_board("arena", journal=True, journal_limit=2)
    board.submit_many({"cheat": 9, "rogue": 5, "fair": 1})
    assert board.ban("cheat") == {"all": 9}
    leaders = []
    run_in_second_step(other, PAGE_KEY, lambda: (board.ban("rogue"), leaders.extend(board.top())))
    assert archive(other.board("arena").period("all"), tmp_path, delete=True).periods == {"all": 1}
    assert [row.player for row in leaders] == ["fair"]


def test_a_ban_that_is_killed_among_many_periods_is_finished(db, other):
    board = db.create_board("arena", periods=["all", "daily"])
    board.submit_many(("cheat", 9, make_march_date(day)) for day in range(1, 31))
    board.ban("warm-up")
    other.hook.kill(scripts.REMOVE.digest, 1)
    with pytest.raises(SimulatedKill):
        other.board("arena").ban("cheat")
    assert board.top() == [] and any(info.players for info in board.periods())
    db.promote()
    assert not any(info.players for info in board.periods())


def test_a_killed_archives_lock_lasts_no_longer_than_its_timeout(db, other, tmp_path):
    board = db.create_board("arena")
    board.submit("a", 1)
    other.hook.kill(PAGE_KEY)
    with pytest.raises(SimulatedKill):
        archive(other.board("arena"), tmp_path, delete=True)
    deadline = time.monotonic() + 60
    while not board.standing("b") and time.monotonic() < deadline:
        with suppress(cutline.PeriodClosed):
            board.submit("b", 1)
        time.sleep(0.05)
    assert board.count() == 2


def test_settle_returns_the_outcome_or_raises(proxy):
    with cutline.connect(proxy.url, timeout=1) as db:
        runs, sums = db.create_board("runs", track=False, exact=5), db.create_board("sums", shards=2)
        runs.submit_array(np.arange(100.0))
        sums.submit("warm-up", 1)
        errors = []
        for marker, call, kind in (
            (scripts.ADD_COUNTS.digest, lambda: runs.submit_array(np.arange(50.0)), cutline.BatchError),
            (scripts.GET_RANK_COUNTS.digest, lambda: sums.submit("a", 1), cutline.StandingUnavailable),
            (b"newcomer", lambda: sums.submit("newcomer", 1), cutline.UnknownOutcome),
        ):
            proxy.drop_replies(math.inf, matching=marker)
            with pytest.raises(kind) as caught:
                call()
            errors.append(caught.value)
        proxy.clear_fault()
        assert runs.count() > 100 and sums.settle(errors[1]) == sums.settle(errors[2]) == [0]
        for error, cause in ((errors[0], "array"), (errors[2], "another board"), (TimeoutError(), "Timeout")):
            with pytest.raises(cutline.InvalidInput, match=cause):
                runs.settle(error)


TIMED = "player,score,at\n" + "".join(f"{player},1,{make_march_date(1).isoformat()}\n" for player in PLAYERS)


def import_timed_scores(db, board="arena", **options):
    return import_file(db, board, io.BytesIO(TIMED.encode()), time="at", **options)


def is_each_row_counted_once(board, *periods):
    return all([row.score for row in board.period(name).entries()] == [1] * len(PLAYERS) for name in periods)


@pytest.mark.slow
def test_an_import_is_not_repeated_into_a_restored_period(db, shards, tmp_path):
    board = db.create_board("arena", keep="sum", periods=["all", "daily"], shards=shards)
    import_timed_scores(db)
    restore(db, archive(board.period("2025-03-01"), tmp_path, delete=True).location)
    restore(db, archive(board, tmp_path).location, into="new")
    for name in ("arena", "new"):
        assert import_timed_scores(db, name).rows_applied == 0 and is_each_row_counted_once(
            db.board(name), "all", "2025-03-01"
        )


def test_naming_a_boards_one_period_does_not_make_a_file_new(db):
    import_scores(db, options={"keep": "sum"})
    assert import_scores(db, period="all").rows_applied == 0


@pytest.mark.parametrize("progress", [None, interrupt_import])
@pytest.mark.slow
def test_an_import_fills_a_period_that_it_once_had_to_skip(db, shards, progress):
    board = db.create_board("arena", keep="sum", periods=["all", "daily"], shards=shards)
    board.period("2025-03-01").close()
    with suppress(SimulatedKill):
        assert (
            import_timed_scores(db, progress=progress).skipped
            == import_timed_scores(db).skipped
            == ("2025-03-01",)
        )
    board.period("2025-03-01").reopen()
    board.configure(periods=["all", "daily", "monthly"])
    assert import_timed_scores(db).skipped == () and is_each_row_counted_once(
        board, "all", "2025-03-01", "2025-03"
    )


@pytest.mark.slow
def test_a_period_that_is_archived_or_half_restored_gives_no_payout(db, other, tmp_path):
    day = db.create_board("arena", periods="daily", exact=100).period("2025-03-01")
    day.submit_many(PLAYERS)
    day.close()
    archive(day, tmp_path, delete=True)
    other.hook.run_before(FILL.digest, lambda: other.hook.kill(2))
    with pytest.raises(SimulatedKill):
        restore(other, tmp_path)
    for read in (day.top, day.count, day.snapshot, lambda: day.standing("p1")):
        with pytest.raises(cutline.Conflict, match="half restored"):
            read()
    db.promote()
    with pytest.raises(cutline.PeriodClosed, match="archived and deleted"):
        list(day.export(top_percent=1))
    assert archive(db.board("arena"), tmp_path / "whole").periods == {"2025-03-01": 0}
