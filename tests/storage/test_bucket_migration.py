"""A board whose records are still hashes serves every call as an identical board of pages does."""

import io
import uuid
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import count

import pytest
import redis

import cutline
from cutline.archive import archive, restore
from cutline.files import import_file
from cutline.storage.scripts import maintenance
from support.fault_injection import FaultInjector, SimulatedKill
from support.leaks import find_keys_containing, find_leaked_keys
from support.old_formats import downgrade_boards, list_old_hashes
from support.pages import list_page_keys

PAST, LATER = datetime(2022, 6, 1, tzinfo=UTC), datetime(2022, 7, 1, tzinfo=UTC)
LONG_ID = "long-" * 30
PLAYERS = [LONG_ID, str(uuid.UUID(int=2**100)), *(f"player_{10_000 + n}" for n in range(898))]
#: A player outside the exact tier, and the best player.
OUTSIDER, LEADER = PLAYERS[100], PLAYERS[-1]


@pytest.fixture(autouse=True)
def use_short_steps(monkeypatch):
    """Make a promoter step cover two buckets, so that most calls leave the migration unfinished."""
    monkeypatch.setattr(maintenance, "_BUCKETS_PER_SCAN", 2)


@pytest.fixture(scope="module")
def raw(plain_url):
    with redis.Redis.from_url(plain_url) as client:
        yield client


@pytest.fixture(scope="module")
def dumps(plain_url, raw):
    """Return the serialized keys of one populated board, by their names without the prefix."""
    prefix = f"t{uuid.uuid4().hex}"
    with cutline.connect(plain_url, prefix=prefix) as db:
        options = {"periods": ["all", "yearly"], "segments": ["team"], "segment_exact": 3, "badges": [1, 50]}
        db.create_board("arena", exact=10, shards=2, **options).submit_many(
            cutline.Entry(player, n, PAST, segments={"team": n % 3}) for n, player in enumerate(PLAYERS)
        )
        db.promote()
    return {key[len(prefix) :]: raw.dump(key) for key in raw.scan_iter(f"{prefix}:*", count=10_000)}


@pytest.fixture
def open_copy(plain_url, raw, dumps):
    """Return a function that restores `dumps` under a new prefix, and returns the prefix and a database."""

    def restore_keys(*, is_old=True):
        prefix = f"t{uuid.uuid4().hex}"
        stack.callback(lambda: [raw.unlink(key) for key in raw.scan_iter(f"{prefix}:*", count=10_000)])
        with raw.pipeline(transaction=False) as pipeline:
            for name, dump in dumps.items():
                pipeline.restore(prefix.encode() + name, 0, dump)
            pipeline.execute()
        if is_old:
            downgrade_boards(raw, prefix)
        return prefix, stack.enter_context(cutline.connect(plain_url, prefix=prefix))

    with ExitStack() as stack:
        yield restore_keys


def dump_board(board):
    return {
        info.name: [(x.player, x.score, x.segment_values) for x in board.period(info.name).export()]
        for info in board.periods()
    }


def finish_migration(db, raw, prefix):
    db.promote()
    assert list_old_hashes(raw, prefix) == []
    assert not any(
        b"migration_cursor" in raw.get(key) for key in raw.scan_iter(f"{prefix}:*:state", count=10_000)
    )
    assert db.board("arena").audit().problems == []


def refill_tier(board):
    for player in PLAYERS[-30:]:
        board.remove(player)
    return [(x.player, x.rank) for x in board.top(10)]


def refill_segment(board):
    board.set_many((player, -1, LATER) for player in PLAYERS[-60:])
    return [x.player for x in board.segment("team", 1).top(3)]


def drop_period(board):
    board.period("2022").drop()


READS = {
    "standing": lambda board: [board.standing(x) for x in (OUTSIDER, LEADER, LONG_ID, "absent")],
    "standings": lambda board: list(board.standings(PLAYERS[::7])),
    "max_age": lambda board: [x.score for x in board.standings(PLAYERS[::70], max_age=60)],
    "standing_of": lambda board: board.standing_of(300),
    "top": lambda board: list(board.top(10)),
    "around": lambda board: [list(board.around(x)) for x in (OUTSIDER, LEADER)],
    "among": lambda board: list(board.among(PLAYERS[::90])),
    "next_badge": lambda board: board.next_badge(OUTSIDER),
    "export": lambda board: list(board.period("2022").export()),
    "audit": lambda board: board.audit(),
    "segment_counts": lambda board: board.segment_counts("team"),
    "segment_top": lambda board: list(board.segment("team", 1).top(3)),
    "segment_standing": lambda board: list(board.segment("team", 1).standings(PLAYERS[::20])),
    "segment_around": lambda board: list(board.segment("team", 1).around(OUTSIDER)),
    "segment_max_age": lambda board: board.segment("team", 1).standing(OUTSIDER, max_age=60).score,
    "with_segments": lambda board: board.standing(OUTSIDER, segments=True),
}
WRITES = {
    "worse_score": lambda board: [board.submit(x, -5, at=LATER).score for x in (OUTSIDER, LONG_ID)],
    "better_score": lambda board: board.submit(OUTSIDER, 5000, at=LATER).rank,
    # The new period takes the player's team from the assignments period.
    "new_period": lambda board: board.submit(OUTSIDER, 1).score,
    "remove": lambda board: board.remove(LONG_ID),
    "ban": lambda board: board.ban(OUTSIDER),
    "move": lambda board: board.move(OUTSIDER, {"team": "new"}),
    "split": lambda board: [board.submit_many((f"{n}.{k}", k, LATER) for k in range(100)) for n in range(5)],
    "reserve": lambda board: board.submit_many([(n, n, LATER) for n in range(1200)]),
    "refill": refill_tier,
    "segment_refill": refill_segment,
    "repair": lambda board: board.audit(repair=True),
    "close": lambda board: board.period("2022").close(),
    "drop": drop_period,
    "copy": lambda board: dump_board(board.copy_to("copy", shards=1)),
}


@pytest.mark.parametrize("name", READS | WRITES)
def test_a_call_gives_the_same_result_before_the_migration(open_copy, raw, name):
    call = (READS | WRITES)[name]
    (prefix, db), (_, expected_db) = open_copy(), open_copy(is_old=False)
    board, expected_board = db.board("arena"), expected_db.board("arena")
    assert call(board) == call(expected_board)
    if name in WRITES:
        finish_migration(db, raw, prefix)
        assert dump_board(board) == dump_board(expected_board)


@pytest.mark.parametrize("name", READS)
def test_a_read_only_client_reads_unmigrated_buckets(open_copy, plain_url, raw, name):
    (prefix, db), (_, expected_db) = open_copy(), open_copy(is_old=False)
    # This migrates the definition and one bucket.
    db.board("arena").standing(LEADER)
    with cutline.connect(plain_url, prefix=prefix, read_only=True, timeout=5) as reader:
        assert READS[name](reader.board("arena")) == READS[name](expected_db.board("arena"))
    assert len(list_page_keys(raw, prefix, "*")) == 1


def test_a_read_only_client_follows_a_concurrent_migration(open_copy, plain_url, raw):
    prefix, db = open_copy()
    writable_board = db.board("arena")
    with cutline.connect(plain_url, prefix=prefix, read_only=True) as reader:
        board, injector = reader.board("arena"), FaultInjector(reader)
        injector.run_before(b"HGETALL", writable_board.promote)
        assert [x.player for x in board.export()] == PLAYERS[::-1]
        assert list_old_hashes(raw, prefix) == []
        writable_board.set(OUTSIDER, 7)
        assert board.standing(OUTSIDER, max_age=60).score == board.standing(OUTSIDER).score == 7


def test_a_read_only_client_cannot_migrate_the_definition(open_copy, plain_url):
    prefix, _ = open_copy()
    with (
        cutline.connect(plain_url, prefix=prefix, read_only=True) as reader,
        pytest.raises(cutline.FormatError, match="Run the promoter once"),
    ):
        reader.board("arena")


def test_a_lookup_migrates_only_its_own_bucket(open_copy, raw):
    prefix, db = open_copy()
    assert db.board("arena").standing(OUTSIDER).score == 100
    assert len(list_page_keys(raw, prefix, "*")) == 1


def test_an_import_and_an_archive_include_the_old_records(open_copy, tmp_path):
    _, db = open_copy()
    import_file(db, "arena", io.BytesIO(f"player,score\n{OUTSIDER},1\nnew,2".encode()))
    restore(db, archive(db.board("arena"), tmp_path).location, into="restored")
    restored = db.board("restored")
    assert (restored.count(), restored.standing(OUTSIDER).score) == (len(PLAYERS) + 1, 100)
    assert restored.period("2022").count() == len(PLAYERS)


@pytest.mark.parametrize("player", [OUTSIDER, LEADER, LONG_ID])
def test_an_erasure_leaves_no_id_in_an_old_hash(open_copy, plain_url, raw, player):
    prefix, db = open_copy()
    assert set(find_keys_containing(plain_url, prefix, player.encode())) & set(list_old_hashes(raw, prefix))
    assert db.erase(player).scores["arena"].keys() == {"all", "2022"}
    assert find_keys_containing(plain_url, prefix, player.encode()) == []
    assert list_old_hashes(raw, prefix)


@pytest.mark.parametrize("has_started", [False, True])
def test_a_dropped_board_leaves_no_key(open_copy, plain_url, has_started):
    prefix, db = open_copy()
    if has_started:
        db.board("arena").submit(OUTSIDER, 5000, at=LATER)
    db.drop_board("arena")
    assert find_leaked_keys(plain_url, prefix) == []


@pytest.mark.parametrize("other_call", ["promote", "remove_all"])
def test_a_page_encoded_before_another_client_migrated_is_not_stored(open_copy, plain_url, raw, other_call):
    prefix, db = open_copy()
    board, injector = db.board("arena"), FaultInjector(db)
    with cutline.connect(plain_url, prefix=prefix) as other_db:
        other_board = other_db.board("arena").period("all")

        def change_bucket():
            if other_call == "promote":
                other_board.set(OUTSIDER, 7)
                other_db.promote()
            else:
                # An emptied page is deleted, so its bucket appears to be unmigrated again.
                for player in PLAYERS:
                    other_board.remove(player)

        injector.run_before(b"first_key_index", change_bucket)
        standing = board.standing(OUTSIDER)
    assert (standing and standing.score) == (7 if other_call == "promote" else None)
    finish_migration(db, raw, prefix)


@pytest.mark.parametrize("interruption", ["kill", "second_client"])
@pytest.mark.slow
def test_a_migration_survives_an_interruption_at_every_round_trip(plain_url, raw, prefix, interruption):
    scores = {player: n for n, player in enumerate(PLAYERS[:300])}
    for round_trip in count():
        with cutline.connect(plain_url, prefix=prefix) as db:
            db.create_board("arena", exact=5, keep="sum", shards=1).submit_many(scores)
        downgrade_boards(raw, prefix)
        with (
            cutline.connect(plain_url, prefix=prefix) as first,
            cutline.connect(plain_url, prefix=prefix) as db,
        ):
            injector = FaultInjector(first)
            if interruption == "kill":
                injector.kill(round_trip, delivered=1)
            else:
                injector.run_before(round_trip, db.promote)
            with suppress(SimulatedKill):
                first.board("arena").submit(OUTSIDER, 1000, idempotency_key="once")
                first.board("arena").promote()
            board = db.board("arena")
            board.submit(OUTSIDER, 1000, idempotency_key="once")
            finish_migration(db, raw, prefix)
            assert {x.player: x.score for x in board.export()} == scores | {OUTSIDER: 1100}
            db.drop_board("arena")
        if injector.round_trips <= round_trip:
            break
    assert round_trip > 15


def test_the_prepared_scripts_do_not_take_a_missing_page_for_an_empty_bucket(plain_url, raw, prefix):
    with cutline.connect(plain_url, prefix=prefix) as db:
        db.create_board("arena", exact=50, keep="sum").submit_many({x: n for n, x in enumerate(PLAYERS)})
    downgrade_boards(raw, prefix)
    with cutline.connect(plain_url, prefix=prefix) as db:
        board = db.board("arena")
        assert [board.standing(player).rank for player in PLAYERS[-3:]] == [3, 2, 1]
        assert [board.submit(player, 1).score for player in PLAYERS[::60]] == list(range(1, len(PLAYERS), 60))
        # The writes alone have completed the migration.
        assert (board.count(), list_old_hashes(raw, prefix)) == (len(PLAYERS), [])


def test_empty_buckets_migrate_and_accept_writes(plain_url, raw, prefix):
    with cutline.connect(plain_url, prefix=prefix) as db:
        board = db.create_board("arena", exact=2)
        board.submit_many({x: n for n, x in enumerate(PLAYERS[:400])})
        for player in PLAYERS[2:400]:
            board.remove(player)
    downgrade_boards(raw, prefix)
    with cutline.connect(plain_url, prefix=prefix) as db:
        board = db.board("arena")
        assert board.remove(LONG_ID) and board.standing(LONG_ID) is None
        assert [x.player for x in board.export()] == [PLAYERS[1]]
        finish_migration(db, raw, prefix)
        board.submit_many({x: n for n, x in enumerate(PLAYERS[:50])})
        assert [x.player for x in board.export()] == PLAYERS[49::-1]


def test_an_untracked_board_keeps_the_hash_of_its_tier(plain_url, raw, prefix):
    with cutline.connect(plain_url, prefix=prefix) as db:
        db.create_board("arena", track=False, exact=5).submit_many({x: -n for n, x in enumerate(PLAYERS)})
    downgrade_boards(raw, prefix)
    with cutline.connect(plain_url, prefix=prefix) as db:
        board = db.board("arena")
        assert board.standing(LONG_ID).rank == board.submit(LONG_ID, 5).rank == 1
        db.promote()
        assert (board.count(), board.top(1)[0].score, board.audit().problems) == (len(PLAYERS), 5, [])


@pytest.mark.parametrize("is_old", [False, True])
def test_an_erasure_during_an_import_reaches_an_untracked_tier(plain_url, raw, prefix, is_old):
    with cutline.connect(plain_url, prefix=prefix, timeout=5) as db:
        db.create_board("arena", track=False).submit("other", 1)
        if is_old:
            downgrade_boards(raw, prefix)
        with cutline.connect(plain_url, prefix=prefix) as other_db:
            FaultInjector(db).run_before(b"forget-me", lambda: other_db.erase("forget-me"))
            import_file(db, "arena", io.BytesIO(b"player,score\nforget-me,5\nkept,3"))
        assert [x.player for x in db.board("arena").top()] == ["kept", "other"]
