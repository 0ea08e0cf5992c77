"""Configuring, copying and repairing a board, and importing a sorted set."""

from datetime import UTC, datetime

import pytest

import cutline
from cutline.storage.codec.pages import encode_page
from support.pages import decode_page

MARCH = datetime(2025, 3, 5, tzinfo=UTC)


def list_rows(board):
    return [(row.player, row.score, row.tiebreak, row.rank, row.reached) for row in board.export()]


def test_other_clients_follow_a_change_of_options(create_board, connect):
    board = create_board(max_score=10)
    other = connect().board("arena")
    assert board.configure(max_score=20, badges=[100]).max_score == 20
    assert other.submit("a", 15).badge == "Top 100%"
    board.configure(max_score=5)
    with pytest.raises(cutline.InvalidInput, match="max_score 5"):
        other.submit("b", 15)


def test_options_that_cannot_change_are_named(create_board):
    board = create_board(periods=["all", "daily"])
    with pytest.raises(cutline.InvalidInput, match="order, keep cannot change"):
        board.configure(order="low", keep="sum", exact=5)
    with pytest.raises(cutline.InvalidInput, match="cannot be changed or removed"):
        board.configure(periods=["all"])
    assert board.configure(order="high").exact == 10_000


def test_an_interrupted_change_is_finished_by_the_next_call(create_board, raw_client, prefix):
    board = create_board()
    board.configure(exact=5)
    for key in raw_client.scan_iter(f"{prefix}*revision", count=10_000):
        raw_client.set(key, 1)
    assert board.submit("a", 1).rank == 1


def test_a_copy_keeps_periods_ties_closures_and_bans(create_board):
    board = create_board(periods=["all", "daily"], tiebreak="low", keep="sum", exact=4)
    board.submit_many(cutline.Entry(i, i % 7, MARCH.replace(minute=i % 60), i % 2) for i in range(400))
    board.period("2025-03-05").set("fixed", 3, tiebreak=0)
    board.period("2025-03-05").close()
    board.ban("cheat")
    for _ in range(2):
        copy = board.copy_to("wider", shards=7, exact=50)
    assert copy.options.shards == 7 and copy.periods() == board.periods() and copy.bans() == ["cheat"]
    for period in ("all", "2025-03-05"):
        assert list_rows(copy.period(period)) == list_rows(board.period(period))
    assert copy.audit().ok


@pytest.mark.parametrize(("keep", "mirrored"), [("best", 500), ("latest", 3), ("sum", 3)])
def test_a_sorted_set_is_imported_without_overwriting_newer_scores(
    create_board, raw_client, prefix, keep, mirrored
):
    key = f"{prefix}:old"
    raw_client.zadd(key, {str(i): i for i in range(3000)})
    board = create_board(keep=keep, exact=10)
    board.set(500, 3)
    board.ban(7)
    for _ in range(2):
        assert board.import_zset(key) == 3000
    assert (board.standing(500).score, board.count()) == (mirrored, 2999)
    raw_client.zadd(key, {"500": mirrored})
    raw_client.zrem(key, "7")
    assert board.audit(zset=key).ok
    raw_client.zadd(key, {"1": 9, "only-there": 1})
    board.submit("only-here", 2)
    assert sorted(problem.split()[0] for problem in board.audit(zset=key).problems) == [
        *["'1'", "'only-here'", "'only-there'"]
    ]


def test_a_sorted_set_that_cannot_be_imported_is_named(create_board, raw_client, prefix):
    board = create_board()
    with pytest.raises(cutline.InvalidInput, match="does not exist"):
        board.import_zset(f"{prefix}:none")
    raw_client.zadd(f"{prefix}:old", {"endless": float("inf")})
    with pytest.raises(cutline.InvalidInput, match=r"'endless'.*infinity"):
        board.import_zset(f"{prefix}:old")


DAMAGE = {
    "tier": lambda raw, key: raw.zpopmin(key),
    "log": lambda raw, key: raw.delete(key),
    "summary": lambda raw, key: raw.append(key, "?"),
    "sample": lambda raw, key: raw.zadd(key, {"1234567ghost": 5}),
    "p00000000": lambda raw, key: raw.set(key, encode_page([*decode_page(raw.get(key)).items()][1:])),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_an_audit_finds_damage_and_a_repair_fixes_it(create_board, raw_client, prefix, name):
    board = create_board(exact=5)
    board.submit_many((i, i / 4) for i in range(2000))
    board.submit_many((-i, -i) for i in range(1, 40))
    DAMAGE[name](raw_client, next(raw_client.scan_iter(f"{prefix}*:all:{name}", count=10_000)))
    assert not board.audit().ok
    assert board.audit(repair=True).ok
    assert [row.player for row in board.top(5)] == [row.player for row in board.export()][:5]


def test_a_sorted_set_is_checked_completely_before_any_write(create_board, raw_client, prefix):
    board, key = create_board(max_score=5000), f"{prefix}:old"
    raw_client.zadd(key, {str(i): i for i in range(3000)})
    for member, score, cause in [("cheat", 5001, "max_score"), (b"\xff", 1, "Unicode")]:
        raw_client.zadd(key, {member: score})
        with pytest.raises(cutline.InvalidInput, match=cause):
            board.import_zset(key)
        raw_client.zrem(key, member)
    with pytest.raises(cutline.InvalidInput, match="key is text"):
        board.import_zset("\udc80")
    assert board.count() == 0


def test_a_banned_member_is_neither_imported_nor_a_difference(create_board, raw_client, prefix):
    board, key = create_board(max_score=10), f"{prefix}:old"
    raw_client.zadd(key, {"a": 1, "cheat": 10**9})
    board.ban("cheat")
    board.import_zset(key)
    assert board.count() == 1 and board.audit(zset=key).ok


@pytest.mark.parametrize("keep", ["best", "sum"])
def test_a_copy_keeps_scores_from_before_a_limit(create_board, keep):
    board = create_board(keep=keep)
    board.submit_many({"a": 100, "b": 5, "c": -1})
    board.configure(min_score=0, max_score=50)
    assert list_rows(board.copy_to("wider", shards=2)) == list_rows(board)


def test_a_copy_run_again_follows_bans_as_the_board_does(create_board):
    board = create_board(periods=["all", "daily"])
    board.submit("cheat", 9, at=MARCH)
    board.copy_to("wider")
    board.submit("cheat", 9, at=MARCH.replace(day=6))
    board.period("2025-03-06").close()
    board.ban("cheat")
    assert board.copy_to("wider").periods() == board.periods()
    assert [info.players for info in board.periods()] == [0, 0, 1]


def test_a_copy_never_counts_twice_or_leaves_everything_out(create_board, db):
    board = create_board(exact=2)
    board.submit_many((i, i) for i in range(50))
    copy = board.copy_to("counts", track=False)
    with pytest.raises(cutline.Conflict, match="twice"):
        board.copy_to("counts", track=False)
    with pytest.raises(cutline.InvalidInput, match="none of the periods"):
        board.copy_to("days", periods=["daily"])
    assert copy.count() == 50 and "days" not in db.boards()
