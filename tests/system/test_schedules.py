"""Every call of several round trips, killed at one of them or interleaved there with another such call.

Afterwards the promoter must end, every audit must pass, and every result must be complete or an error.
CUTLINE_SCHEDULES sets how many schedules run, and CUTLINE_SCHEDULE_SEED the first one's seed.
"""

import io
import os
import random
from contextlib import suppress
from datetime import UTC, datetime

import pytest

import cutline
from cutline.archive import archive, restore
from cutline.client.backend import get_backend
from cutline.files import import_file
from cutline.journal import Journal
from support.fault_injection import FaultInjector, SimulatedKill

FIRST_SEED = int(os.environ.get("CUTLINE_SCHEDULE_SEED", 0))
SCHEDULES = int(os.environ.get("CUTLINE_SCHEDULES", 17))
DAY, ARCHIVED_DAY = "2025-03-03", "2025-03-04"
AT = datetime(2025, 3, 3, 12, tzinfo=UTC)
BANNED, ERASED, MOVED = "7", "11", "13"
PLAYERS = {str(n): n for n in range(1, 500)}
UNAFFECTED_PLAYERS = PLAYERS.keys() - {BANNED, ERASED}
LATE = {f"late{n}" for n in range(12)}
FILED = {f"f{n}" for n in range(300)}
FILE = "player,score,at\n" + "".join(f"{player},1,{AT.isoformat()}\n" for player in sorted(FILED))

#: Each takes a database, its board and a directory.
CALLS = {
    "drop": lambda db, board, _: board.period(DAY).drop(),
    "close": lambda db, board, _: board.period(DAY).close(),
    "reopen": lambda db, board, _: (board.period(DAY).close(), board.period(DAY).reopen()),
    "ban": lambda db, board, _: board.ban(BANNED),
    "erase": lambda db, board, _: db.erase(ERASED),
    "configure": lambda db, board, _: board.configure(exact=60),
    "copy": lambda db, board, _: board.copy_to("copy", shards=2, journal=False),
    "import": lambda db, board, _: import_file(db, "arena", io.BytesIO(FILE.encode()), time="at"),
    "export": lambda db, board, _: list(board.period(DAY).export()),
    "archive": lambda db, board, directory: archive(board, directory / "backup"),
    "archive-delete": lambda db, board, directory: archive(
        board.period(DAY), directory / "cold", delete=True
    ),
    "restore": lambda db, board, directory: restore(db, directory / "away"),
    "restore-new": lambda db, board, directory: restore(db, directory / "away", into="new"),
    "repair": lambda db, board, _: board.audit(repair=True),
    "promote": lambda db, board, _: (board.configure(exact=200), db.promote()),
    "submit": lambda db, board, _: board.submit_many((player, 1, AT) for player in LATE),
    "move": lambda db, board, _: board.options.segments and board.move(MOVED, {"side": "away"}),
}
_trips = {}


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    for name in (
        "ops.read.record_scan._BUCKETS_PER_STEP",
        "storage.scripts.maintenance._BUCKETS_PER_DROP_STEP",
        "storage.scripts.maintenance._BUCKETS_PER_SCAN",
    ):
        monkeypatch.setattr(f"cutline.{name}", 2)
    monkeypatch.setattr("cutline.ops.write.batches._MAX_BATCH_ROWS", 100)


class Scenario:
    """A board with scores in "all" and DAY, and with ARCHIVED_DAY moved to an archive."""

    def __init__(self, url, prefix, directory, shards, journal, segmented):
        self.url, self.prefix, self.directory = url, prefix, directory
        self.db = cutline.connect(url, prefix=prefix)
        options = {"keep": "sum", "periods": ["all", "daily"], "exact": 10}
        options |= {"segments": ["side"], "segment_exact": 5} if segmented else {}
        self.board = self.db.create_board("arena", shards=shards, journal=journal, **options)
        self.board.submit_many(
            cutline.Entry(player, score, AT, segments={"side": score % 2} if segmented else None)
            for player, score in PLAYERS.items()
        )
        self.board.period(ARCHIVED_DAY).submit_many(PLAYERS)
        archive(self.board.period(ARCHIVED_DAY), directory / "away", delete=True)
        #: The results of the calls that returned.
        self.results = {}
        self.called = set()
        self.wrote_last = False

    def call(self, name, interrupt=None):
        self.called.add(name)
        # The timeout is also how long a dead caller's lease lasts.
        with cutline.connect(self.url, prefix=self.prefix, timeout=0.6 if interrupt else 10) as db:
            board, interrupter = db.board("arena"), FaultInjector(db)
            if interrupt:
                interrupt(interrupter)
            with suppress(cutline.CutlineError, SimulatedKill):
                self.results[name] = CALLS[name](db, board, self.directory)
        return interrupter.round_trips


def read_scores(view):
    return {entry.player: entry.score for entry in view.entries()}


def is_complete(found):
    """Return whether a period has its players. Assert that it has all of them or none."""
    present = {player: found[player] for player in UNAFFECTED_PLAYERS & found.keys()}
    assert present in ({}, {player: PLAYERS[player] for player in UNAFFECTED_PLAYERS}), len(present)
    return bool(present)


def check_settled(scenario):
    db = scenario.db
    db.promote()
    assert db.promote() == 0 and set(db.boards()) <= {"arena", "copy", "new"}
    for board in map(db.board, db.boards()):
        report = board.audit()
        assert report.ok and report.complete, report
        for info in board.periods():
            view = board.period(info.name)
            assert not any(shard.due for shard in view.info().shards)
            assert info.closed or not read_scores(view).keys() & set(board.bans())
            # A write to every shard shows that they agree, and that no lock is left.
            for player in UNAFFECTED_PLAYERS & {str(n) for n in range(20)} if board.name == "arena" else ():
                if not info.closed:
                    assert view.submit(f"probe{player}", 1).score == 1 and view.remove(f"probe{player}")
                else:
                    with pytest.raises(cutline.PeriodClosed):
                        view.submit(f"probe{player}", 1)


def check_results(scenario, called):
    db, board, results = scenario.db, scenario.board, scenario.results
    lifetime, day = read_scores(board), read_scores(board.period(DAY))
    droppable, closed = called & {"drop", "archive-delete"}, board.period(DAY).info().closed
    assert is_complete(lifetime)
    assert is_complete(day) or droppable
    assert not (is_complete(day) and results.keys() & {"drop", "archive-delete"})
    assert is_complete(read_scores(board.period(ARCHIVED_DAY))) or "restore" not in results
    assert closed or "close" not in results or called & {"drop", "reopen"}
    assert board.bans() == [BANNED] or "ban" not in results
    assert db.board("arena").options.exact != 10 or "configure" not in results
    if "export" in results:
        assert is_complete({row.player: row.score for row in results["export"]}) or droppable
        assert [row.rank for row in results["export"]] == list(range(1, len(results["export"]) + 1))
    if "copy" in results:
        assert is_complete(read_scores(db.board("copy")))
        assert is_complete(read_scores(db.board("copy").period(DAY))) or droppable
    assert ("new" in db.boards()) >= ("restore-new" in results)
    if "new" in db.boards():
        assert is_complete(read_scores(db.board("new").period(ARCHIVED_DAY)))
    if "archive" in results:
        restore(db, results["archive"].location, into="from-backup")
        assert is_complete(read_scores(db.board("from-backup")))
        assert is_complete(read_scores(db.board("from-backup").period(DAY))) or droppable
        assert not read_scores(db.board("from-backup")).keys() & set(db.board("from-backup").bans())
    archived = {}
    if not is_complete(day) and "drop" not in called:
        restore(
            db, sorted((scenario.directory / "cold").glob("*/manifest.json"))[-1].parent, into="from-cold"
        )
        archived = read_scores(db.board("from-cold").period(DAY))
        assert is_complete(archived)
    if "submit" in results:
        assert lifetime.keys() >= LATE
        # Only a drop that comes later, or overlaps it, may take an acknowledged write away.
        stored = (day | archived).keys() >= LATE or results["submit"].skipped == (DAY,)
        assert stored or ("drop" in called and not scenario.wrote_last)
    if "erase" in results or ERASED not in lifetime:
        for other_board in map(db.board, db.boards()):
            assert all(
                ERASED not in read_scores(other_board.period(info.name)) for info in other_board.periods()
            )
    if "import" in results:
        assert lifetime.keys() >= FILED
        assert (day | archived).keys() >= FILED or results["import"].skipped == (DAY,) or "drop" in called
    if "import" in called:
        CALLS["import"](db, board, scenario.directory)
        again, again_day = read_scores(board), read_scores(board.period(DAY))
        assert {again[player] for player in FILED} == {1}
        assert {again_day[player] for player in FILED & again_day.keys()} <= {1}
        assert again_day.keys() >= FILED or called & {"close", "reopen", "archive-delete"}


def check_segments(scenario):
    """Assert that each player is in their segment, and that a move has not changed DAY, which has ended."""
    for board in map(scenario.db.board, scenario.db.boards()):
        for info in board.periods():
            view = board.period(info.name)
            sides = {entry.player: entry.segments for entry in view.entries() if entry.player in PLAYERS}
            moved = sides.pop(MOVED, None)
            assert all(side == {"side": str(int(player) % 2)} for player, side in sides.items())
            assert sum(view.segment_counts("side").values()) == len(sides) + bool(moved)
            if board.name == "arena" and info.name == "all":
                assert moved == {"side": "away"} or "move" not in scenario.results
    if day := scenario.board.period(DAY).standing(MOVED, segments=True):
        assert day.segments["side"].segment == str(int(MOVED) % 2)


def check_journal(scenario):
    def dump_contents(board):
        periods = [info for info in board.periods() if info.players or info.closed]
        return {info: read_scores(board.period(info.name)) for info in periods}, board.bans()

    with Journal(scenario.db, scenario.directory / "journal.sqlite") as journal:
        journal.drain("arena")
        rebuilt = journal.rebuild(
            "arena", into="rebuilt", id=get_backend(scenario.board).handle.definition.id
        )
    assert dump_contents(rebuilt) == dump_contents(scenario.board)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SCHEDULES))
@pytest.mark.slow
def test_a_call_that_is_killed_or_interleaved_leaves_every_board_consistent(
    seed, default_url, prefix, tmp_path
):
    rng, name = random.Random(seed), list(CALLS)[seed % len(CALLS)]
    shape = rng.choice([1, 3, 3]), rng.random() < 0.25, name == "move" or rng.random() < 0.4
    if (name, shape) not in _trips:
        dry_run = Scenario(default_url, f"{prefix}-dry-run", tmp_path / "dry-run", *shape)
        with dry_run.db:
            _trips[name, shape] = dry_run.call(name)
            assert name in dry_run.results
    scenario = Scenario(default_url, prefix, tmp_path, *shape)
    trip_index = int(rng.random() * _trips[name, shape])
    other, fault = rng.choice(list(CALLS)), rng.choice(["killed", "interleaved", "interleaved", "followed"])
    print(f"{name} is {fault} at round trip {trip_index}; other={other}; shards, journal, segments={shape}")
    with scenario.db:
        if fault == "interleaved":
            scenario.call(
                name,
                lambda interrupter: interrupter.run_before(trip_index, lambda: scenario.call(other)),
            )
        else:
            scenario.call(
                name, lambda interrupter: interrupter.kill(trip_index, rng.choice([0, 0.4, 0.7, 1]))
            )
        if fault == "followed":
            scenario.call(other)
            scenario.wrote_last = other == "submit"
        check_settled(scenario)
        check_results(scenario, scenario.called)
        if scenario.board.options.segments:
            check_segments(scenario)
        if scenario.board.options.journal:
            check_journal(scenario)
        for board in scenario.db.boards():
            scenario.db.drop_board(board, discard_journal=True)
