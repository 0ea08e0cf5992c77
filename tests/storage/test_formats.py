"""Boards stored by each release. If these fail, change the code: the stored files never change."""

import json
import shutil
from itertools import count
from pathlib import Path

import pytest

import cutline
from storage.make_fixtures import get_segment_values
from support.fault_injection import FaultInjector, SimulatedKill
from support.model import BoardModel
from support.old_formats import list_old_hashes
from support.segments import assert_segments_match
from support.servers import RedisServer
from support.workload import run_cli

FIXTURE_DIRECTORY = Path(__file__).parent
#: By a snapshot's name, such as "format-1/plain".
EXPECTED_BOARDS = {
    f"{path.parent.name}/{path.stem}": json.loads(path.read_text())
    for path in sorted(FIXTURE_DIRECTORY.glob("format-*/*.json"))
}
BOARDS = [(snapshot, name) for snapshot, boards in EXPECTED_BOARDS.items() for name in boards]


def load_snapshot(server, snapshot):
    server.kill()
    shutil.copy(FIXTURE_DIRECTORY / f"{snapshot}.rdb", server.data_directory / "dump.rdb")
    server.start()


@pytest.fixture
def server(snapshot):
    with RedisServer(modules=snapshot.endswith("modules")) as server:
        load_snapshot(server, snapshot)
        yield server


@pytest.fixture
def db(server):
    with cutline.connect(server.url) as database:
        yield database


def build_model(options, rows):
    model = BoardModel(**options)
    for player, score, tiebreak in reversed(rows) if options.get("ties") == "last" else rows:
        model.set(player, score, tiebreak)
    return model


def assert_board_matches(board, model):
    ranks, order = model.get_ranks(), model.get_sorted_players()
    assert board.count() == len(order)
    assert [row.player for row in board.top(5)] == order[:5]
    if board.options.track:
        assert [(row.player, row.rank) for row in board.export()] == list(ranks.items())
        standings = board.standings(order[:: 1 + len(order) // 250])
    else:
        standings = [board.standing_of(model.players[each].score) for each in order[:: 1 + len(order) // 250]]
    for standing in standings:
        model.assert_standing(standing, ranks, board.options.shards)
    report = board.audit()
    assert report.ok and report.complete, report


@pytest.mark.parametrize(("snapshot", "name"), BOARDS)
@pytest.mark.slow
def test_every_period_opens_whole(db, snapshot, name):
    expected = EXPECTED_BOARDS[snapshot][name]
    board = db.create_board(name, **expected["options"])
    assert db.boards() == sorted(EXPECTED_BOARDS[snapshot])
    assert ("tdigest" in board.options.sketches) == snapshot.endswith("modules")
    assert {period.name for period in board.periods()} == set(expected["periods"])
    for period, rows in expected["periods"].items():
        model = build_model(expected["options"], rows)
        assert model.get_sorted_players() == [player for player, *_ in rows]
        assert_board_matches(board.period(period), model)
        if board.options.segments:
            assert_segments_match(board.period(period), {x: get_segment_values(x) for x in model.players})
    assert list(board.bans()) == expected["banned"]
    assert db.profile("007") == {"name": "Bond"}


@pytest.mark.parametrize(("snapshot", "name"), BOARDS)
@pytest.mark.slow
def test_it_takes_further_writes(db, snapshot, name):
    expected = EXPECTED_BOARDS[snapshot][name]
    board, model = db.board(name).period("all"), build_model(expected["options"], expected["periods"]["all"])
    tiebreak = 1 if board.options.tiebreak else None
    if board.options.track:
        for player in model.get_sorted_players()[:20]:
            assert board.remove(player) and model.remove(player)
    for number, player in enumerate(
        [*(model.get_sorted_players()[:200:9] if board.options.track else []), "new", "newer"]
    ):
        board.submit(player, number, tiebreak=tiebreak)
        model.submit(player, number, tiebreak)
    assert_board_matches(board, model)


@pytest.mark.parametrize("snapshot", [snapshot for snapshot in EXPECTED_BOARDS if snapshot < "format-3"])
def test_the_promoter_leaves_nothing_of_an_earlier_format(server, snapshot):
    def read_revisions():
        return {key: int(server.client.get(key)) for key in server.client.keys("*:revision")}

    before = read_revisions()
    assert run_cli("promoter", "--once", "--redis", server.url).returncode == 0
    # A new revision makes an older client read the definition again, and it refuses a newer format.
    assert all(revision > before[key] for key, revision in read_revisions().items())
    assert {json.loads(each)["format"] for each in server.client.hvals("cutline:{catalog}boards")} == {3}
    endings = {key.rpartition(":")[2] for key in server.client.keys("*")}
    assert endings.isdisjoint({"bands", "added", "retired", "tied", "untied"})
    # Each untracked board has one period on one shard, whose tier stays in a hash.
    untracked_count = sum("track" in board["options"] for board in EXPECTED_BOARDS[snapshot].values())
    assert len(list_old_hashes(server.client, "cutline")) == untracked_count


@pytest.mark.parametrize("snapshot", ["format-1/plain"])
@pytest.mark.parametrize("name", ["sharded", "untracked"])
@pytest.mark.parametrize("delivered", [0.5, 1])
@pytest.mark.slow
def test_a_migration_can_be_killed_at_any_round_trip(server, snapshot, name, delivered):
    expected = EXPECTED_BOARDS[snapshot][name]
    model = build_model(expected["options"], expected["periods"]["all"])
    for round_trip in count():
        load_snapshot(server, snapshot)
        with cutline.connect(server.url) as killed_db:
            FaultInjector(killed_db).kill(round_trip, delivered)
            try:
                killed_db.board(name).standing_of(3)
            except SimulatedKill:
                pass
            else:
                break
        with cutline.connect(server.url) as db:
            assert_board_matches(db.board(name), model)
    assert round_trip > 5


@pytest.mark.parametrize("snapshot", ["format-1/plain"])
def test_a_reader_says_who_can_migrate(db, server, snapshot):
    with cutline.connect(server.url, read_only=True) as reader:
        with pytest.raises(cutline.FormatError, match="Run the promoter once"):
            reader.board("best")
        db.board("best")
        with pytest.raises(cutline.FormatError, match="Run the promoter once"):
            reader.board("best").standing_of(3)
        db.promote()
        assert reader.board("best").standing_of(3) == db.board("best").standing_of(3)
