"""Bans from every board."""

import io
from contextlib import suppress
from itertools import count

import pytest

import cutline
from cutline import Conflict, PlayerBanned
from cutline.archive import archive, restore
from cutline.files import import_file
from support.fault_injection import FaultInjector, SimulatedKill


def is_refused(board, player="eve"):
    try:
        return board.submit(player, 1, standing=False) is not None
    except PlayerBanned:
        return True


@pytest.mark.parametrize("url", ["default_url", "cluster_url"])
def test_a_ban_covers_every_board_and_lifting_it_keeps_a_boards_own(request, url, prefix, connect):
    db = connect(request.getfixturevalue(url), prefix=prefix)
    first, own_before, own_after = (db.create_board(name, shards=2) for name in ("first", "before", "after"))
    first.submit("eve", 7)
    own_before.ban("eve")
    assert db.ban("eve") == {"first": {"all": 7}} and db.bans() == first.bans() == ["eve"]
    own_after.ban("eve")
    boards = [first, db.create_board("later", shards=3), first.copy_to("copy"), own_before, own_after]
    boards.append(own_before.copy_to("own-copy"))
    assert all(map(is_refused, boards)) and not any(board.count() for board in boards)
    with pytest.raises(Conflict, match=r"banned from every board.*db.unban\(\)"):
        first.unban("eve")
    assert [db.unban("eve"), db.unban("eve"), db.bans()] == [True, False, []]
    assert list(map(is_refused, boards)) == [False] * 3 + [True] * 3
    assert not is_refused(db.create_board("latest"))


def test_imports_and_restores_leave_out_a_player_who_is_banned_everywhere(db, tmp_path):
    board = db.create_board("arena")
    board.submit_many({"eve": 9, "ada": 1})
    location = archive(board, tmp_path).location
    db.ban("eve")
    board.period("all").drop()
    assert restore(db, location, into="restored").periods == restore(db, location).periods == {"all": 1}
    assert import_file(db, "filed", io.BytesIO(b"player,score\neve,9\nada,1")).rows_banned == 1


@pytest.mark.parametrize("action", ["ban", "unban"])
@pytest.mark.slow
def test_a_killed_change_reaches_every_board_or_none(db, default_url, prefix, action):
    boards = [db.create_board(name, shards=2) for name in "ab"]
    for round_trip_index in count(0, 2):
        (db.unban if action == "ban" else db.ban)("eve")
        list(map(is_refused, boards))
        with (
            cutline.connect(default_url, prefix=prefix, timeout=0.15) as killed_db,
            suppress(SimulatedKill, cutline.Unavailable),
        ):
            FaultInjector(killed_db).kill(round_trip_index, 1)
            getattr(killed_db, action)("eve")
            break
        if db.bans():
            assert [row.player for row in boards[1].export()] == []
        db.promote()
        assert [(is_refused(board), board.count()) for board in boards] == [
            (bool(db.bans()), not db.bans())
        ] * 2
    assert round_trip_index > 4


def test_a_board_that_is_made_during_a_ban_has_it(db, default_url, prefix):
    for round_trip_index in count():
        with cutline.connect(default_url, prefix=prefix) as other:
            FaultInjector(other).run_before(round_trip_index, lambda player=round_trip_index: db.ban(player))
            board = other.create_board("arena")
            if str(round_trip_index) not in db.bans():
                break
            assert db.board("arena").bans() == db.bans() and is_refused(board, round_trip_index)
        db.drop_board("arena")
    assert round_trip_index > 3


def test_a_ban_just_before_a_copys_write_leaves_the_player_out(db, default_url, prefix):
    db.create_board("arena").submit_many({"ada": 1, "eve": 2, "bo": 3})
    with cutline.connect(default_url, prefix=prefix) as other:
        FaultInjector(other).run_before(b"copied", lambda: db.ban("eve"))
        assert [row.player for row in other.board("arena").copy_to("copy").top()] == ["bo", "ada"]
    assert db.bans() == ["eve"]
