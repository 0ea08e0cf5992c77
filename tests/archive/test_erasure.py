"""An erased player stays erased when older data is restored, rebuilt or copied."""

import duckdb
import pytest

import cutline
from cutline.archive import archive, restore, write_archive
from cutline.formats.archives import erasure
from cutline.formats.archives.stores import open_store
from cutline.journal import Journal, replay
from cutline.storage import scripts
from support.boards import dump_board, make_cli_runner, populate_board
from support.fault_injection import FaultInjector, SimulatedKill
from support.servers.s3 import S3Server

ERASED_PLAYER = "O'Hara\n"


def get_players(board):
    return {entry.player for info in board.periods() for entry in board.period(info.name).entries()}


def read_archived_players(directory):
    return {row[0] for row in duckdb.sql(f"SELECT player FROM '{directory}/*/*.parquet'").fetchall()}


@pytest.mark.slow
def test_a_restore_omits_erased_players_unless_they_submitted_again(db, tmp_path):
    board = populate_board(db)
    old = archive(board, tmp_path).location
    db.erase(ERASED_PLAYER)
    restore(db, old, into="new")
    assert dump_board(db.board("new")) == dump_board(board)
    board.period("all").drop()
    restore(db, old, period="all")
    assert ERASED_PLAYER not in get_players(board) and "007" in get_players(board)
    board.submit(ERASED_PLAYER, 5)
    restore(db, archive(board, tmp_path).location, into="newer")
    assert db.board("newer").standing(ERASED_PLAYER).score == 5


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.slow
def test_an_erasure_during_a_rebuild_persists(db, tmp_path, monkeypatch, shards):
    board, read = populate_board(db, journal=True, shards=shards), replay.build_final_state
    monkeypatch.setattr(
        replay, "build_final_state", lambda *arguments: (read(*arguments), db.erase(ERASED_PLAYER))[0]
    )
    with Journal(db, tmp_path / "journal.sqlite") as journal:
        journal.drain()
        assert dump_board(journal.rebuild("arena", into="new")) == dump_board(board)
    assert ERASED_PLAYER not in get_players(board)


def test_an_erasure_between_a_copys_read_and_its_write_persists(db, default_url, prefix):
    db.create_board("arena").submit_many({ERASED_PLAYER: 2, "stays": 1})
    with cutline.connect(default_url, prefix=prefix) as other:
        FaultInjector(other).run_before(scripts.WRITE.digest, lambda: db.erase(ERASED_PLAYER))
        assert get_players(other.board("arena").copy_to("copy")) == {"stays"}


def test_a_drain_leaves_no_trace_of_an_erased_player_in_sqlites_files(db, tmp_path):
    db.create_board("arena", journal=True).submit_many({"forget-me": 2, "stays": 1})
    with Journal(db, tmp_path / "journal.sqlite") as journal:
        journal.drain()
        db.erase("forget-me")
        journal.drain()
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"stays" in stored and b"forget-me" not in stored


@pytest.mark.slow
def test_erase_rewrites_the_archives_at_a_location(db, default_url, prefix, tmp_path):
    board = populate_board(db)
    board_location, _ = archive(board, tmp_path).location, archive(db.create_board("empty"), tmp_path)
    (tmp_path / "unfinished").mkdir()
    duckdb.sql(f"COPY (SELECT 'x' AS player) TO '{tmp_path}/unfinished/0000-all.parquet'")
    assert ERASED_PLAYER in read_archived_players(tmp_path)
    erased = make_cli_runner(default_url, prefix)("erase", ERASED_PLAYER, "--archives", tmp_path, "--json")
    assert (erased["archives"], erased["unfinished"]) == ([board_location], [str(tmp_path / "unfinished")])
    assert ERASED_PLAYER not in read_archived_players(tmp_path)
    with cutline.connect(default_url, prefix=f"{prefix}-elsewhere") as elsewhere:
        restore(elsewhere, board_location)
        assert dump_board(elsewhere.board("arena")) == dump_board(board)
    with pytest.raises(cutline.InvalidInput, match="cannot use the directory"):
        db.erase("007", archives=tmp_path / "mistyped")
    assert "007" in get_players(board)


@pytest.fixture(params=["local", "s3"])
def storage_root(request, tmp_path, monkeypatch):
    if request.param == "local":
        yield str(tmp_path)
    else:
        with S3Server(monkeypatch) as s3:
            yield f"s3://{s3.create_bucket()}"


def write_foreign_manifest(location, tmp_path):
    source = tmp_path / "foreign.json"
    source.write_text('{"name": "a web app"}')
    open_store(location).put("manifest.json", source)


@pytest.mark.slow
def test_erase_finds_archives_at_any_depth(db, default_url, prefix, storage_root, tmp_path):
    board = db.create_board("arena")
    board.submit_many({ERASED_PLAYER: 2, "stays": 1})
    locations = [archive(board, f"{storage_root}/cold{suffix}").location for suffix in ("", "/a", "/b/c/d")]
    locations.append(archive(board, locations[0]).location)
    outside_location = archive(board, f"{storage_root}/colder").location
    write_foreign_manifest(f"{storage_root}/cold/site", tmp_path)
    erased = db.erase(ERASED_PLAYER, archives=f"{storage_root}/cold")
    assert (sorted(erased.archives), erased.unfinished) == (sorted(locations), ())
    with cutline.connect(default_url, prefix=f"{prefix}-elsewhere") as elsewhere:
        for index, location in enumerate([*locations, outside_location]):
            restore(elsewhere, location, into=f"copy{index}")
            expected = {"stays", ERASED_PLAYER} if location == outside_location else {"stays"}
            assert get_players(elsewhere.board(f"copy{index}")) == expected


@pytest.mark.slow
def test_erase_refuses_a_location_with_no_archive(db, default_url, prefix, storage_root, tmp_path):
    board = db.create_board("arena")
    board.submit("ada", 1)
    archive(board, f"{storage_root}/cold")
    write_foreign_manifest(f"{storage_root}/site", tmp_path)
    with pytest.raises(cutline.InvalidInput, match="/site holds no archive"):
        db.erase("ada", archives=[f"{storage_root}/cold", f"{storage_root}/site"])
    result = make_cli_runner(default_url, prefix)(
        "erase", "ada", "--archives", f"{storage_root}/col", status=1
    )
    assert f"{storage_root}/col" in result.stderr
    assert ("holds no archive" if "://" in storage_root else "No such file") in result.stderr
    assert get_players(board) == {"ada"}


def test_erase_follows_symbolic_links_and_stops_at_a_cycle(db, tmp_path):
    archive(populate_board(db), tmp_path / "disk")
    (tmp_path / "cold").mkdir()
    for link, target in (("cold/first", "disk"), ("cold/second", "disk"), ("disk/parent", "cold")):
        (tmp_path / link).symlink_to(tmp_path / target)
    assert len(db.erase(ERASED_PLAYER, archives=tmp_path / "cold").archives) == 1
    assert ERASED_PLAYER not in read_archived_players(tmp_path / "disk")


@pytest.mark.parametrize("dies_in", ["write_manifest", "remove_erased_rows"])
@pytest.mark.slow
def test_an_interrupted_rewrite_leaves_the_archive_intact_and_can_be_run_again(
    db, tmp_path, monkeypatch, dies_in
):
    board, step = populate_board(db), getattr(erasure, dies_in)
    location = archive(board, tmp_path).location

    def raise_kill(*arguments):
        step(*arguments)
        raise SimulatedKill

    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(erasure, dies_in, raise_kill)
        db.erase(ERASED_PLAYER, archives=location)
    restore(db, location, into="new")
    assert db.erase(ERASED_PLAYER, archives=location).archives == (location,)
    assert ERASED_PLAYER not in read_archived_players(tmp_path) and dump_board(db.board("new")) == dump_board(
        board
    )


@pytest.mark.slow
def test_an_erasure_just_before_a_file_is_stored_reaches_it(db, tmp_path, monkeypatch):
    board, export = populate_board(db), write_archive._write_period
    archive(db.create_board("empty"), tmp_path)
    monkeypatch.setattr(
        write_archive,
        "_write_period",
        lambda *arguments, empty: (
            export(*arguments, empty=empty),
            db.erase(ERASED_PLAYER, archives=tmp_path),
        )[0],
    )
    restore(db, archive(board, tmp_path).location, into="new")
    assert ERASED_PLAYER not in read_archived_players(tmp_path) and dump_board(db.board("new")) == dump_board(
        board
    )
