"""Idempotency keys, caps, bans and erasure."""

from datetime import UTC, datetime

import pytest
import redis

import cutline
from support.leaks import find_keys_containing

MARCH = datetime(2025, 3, 5, tzinfo=UTC)


def test_an_idempotency_key_applies_once_across_clients(create_board, connect, exact):
    board = create_board(keep="sum", exact=exact)
    other = connect().board("arena")
    assert board.submit("a", 5, idempotency_key="match-1").score == 5
    assert other.submit("a", 5.0, idempotency_key="match-1").score == 5
    assert other.submit("b", 5, idempotency_key="match-1").score == 5
    board.submit_many([cutline.Entry("a", 1, idempotency_key="match-2")] * 3)
    with pytest.raises(cutline.Conflict, match="already used"):
        board.submit("a", 6, idempotency_key="match-1")
    assert board.standing("a").score == 6


def test_a_refused_write_does_not_use_up_its_key(create_board):
    board = create_board(max_score=10)
    with pytest.raises(cutline.InvalidInput):
        board.submit("a", 11, idempotency_key="k")
    assert board.submit("a", 10, idempotency_key="k").score == 10


def test_keys_past_the_window_expire_and_are_deleted(create_board, raw_client, prefix):
    board = create_board(keep="sum", idempotency_window=60)
    for key in "xyz":
        board.submit("a", 1, idempotency_key=key)
    (stored,) = raw_client.scan_iter(f"{prefix}*idempotency", count=10_000)
    for digest in raw_client.zrange(stored, 0, -1):
        raw_client.zincrby(stored, -62 * 2**20, digest)
    assert board.submit("a", 1, idempotency_key="x").score == 4
    assert raw_client.zcard(stored) == 1


@pytest.mark.parametrize("order", ["high", "low"])
def test_the_increase_of_one_write_is_limited(create_board, order):
    board = create_board(keep="sum", max_gain=100, order=order)
    board.submit_many([("a", 100), ("a", 100), ("a", -150)])
    with pytest.raises(cutline.InvalidInput, match="max_gain 100"):
        board.submit("a", 101)
    assert board.standing("a").score == 50 and board.set("a", 5000).score == 5000


def test_a_ban_clears_open_periods_and_blocks_writes_until_lifted(create_board, exact):
    board = create_board(periods=["all", "monthly", "daily"], exact=exact)
    board.submit_many([("cheat", 9, MARCH), ("fair", 1, MARCH)])
    board.period("2025-03-05").close()
    assert board.ban("cheat") == {"all": 9, "2025-03": 9}
    assert board.top(1)[0].player == "fair" and board.period("2025-03-05").standing("cheat")
    for write in (board.submit, board.set):
        with pytest.raises(cutline.PlayerBanned, match="cheat"):
            write("cheat", 9)
    assert board.bans() == ["cheat"]
    assert board.unban("cheat") and not board.unban("cheat")
    assert board.submit("cheat", 2).score == 2


def test_erase_reaches_every_board_and_period(create_board, db, setup, prefix, exact):
    one = create_board("one", periods=["all", "daily"], exact=exact)
    two = create_board("two", order="low", exact=exact)
    create_board("three").submit("other", 1)
    for board in (one, two):
        board.submit_many([("forget-me", 4.5, MARCH), *((i, i, MARCH) for i in range(10))])
    one.period("2025-03-05").close()
    db.set_profile("forget-me", {"name": "N"})
    erased = db.erase("forget-me")
    assert erased.scores == {"one": {"all": 4.5, "2025-03-05": 4.5}, "two": {"all": 4.5}} and erased.profile
    assert find_keys_containing(setup[0], prefix, b"forget-me") == []
    assert db.erase("forget-me") == cutline.Erased({}, False)


@pytest.mark.parametrize("server", ["default_url", "redis70_url"])
def test_a_key_uses_the_same_few_bytes_whatever_its_length(request, prefix, server):
    url = request.getfixturevalue(server)
    with cutline.connect(url, prefix=prefix) as db, redis.Redis.from_url(url) as raw:
        rows = (cutline.Entry("a", 1, idempotency_key=f"{n:0200}") for n in range(6000))
        db.create_board("arena", keep="sum").submit_many(rows)
        (key,) = raw.scan_iter(f"{prefix}*idempotency", count=10_000)
        assert raw.zcard(key) == 6000 and raw.memory_usage(key, samples=0) / 6000 < 110


def test_a_dropped_board_has_no_list_of_bans(db, create_board):
    board = create_board()
    board.ban("eve")
    db.drop_board("arena")
    with pytest.raises(cutline.BoardNotFound):
        board.bans()
