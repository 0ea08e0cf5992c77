"""A write applies at most once, and the caller is told when its outcome is unknown."""

import math
import time

import pytest
import redis

import cutline
from support.servers import HOST, FaultProxy
from support.workload import BOARD_OPTIONS, assert_board_matches

#: Long enough that a busy machine does not reach it by itself.
SHORT_S = 0.75


@pytest.mark.parametrize("exact", [100, 1], ids=["inside", "outside"])
@pytest.mark.parametrize("disconnect", [True, False], ids=["disconnect", "silent"])
def test_a_write_whose_reply_is_lost_applies_once(connect, proxy, disconnect, exact):
    board = connect(proxy.url, timeout=10 if disconnect else 1.5).create_board(
        "sums", **BOARD_OPTIONS, exact=exact
    )
    others = {f"p{n}": 100 + n for n in range(9)}
    board.submit_many({**others, "ada": 10})
    proxy.drop_replies(1, disconnect=disconnect)
    assert board.submit("ada", 5).score == 15
    assert proxy.dropped == 1
    assert_board_matches(board, {**others, "ada": 15})


def test_a_client_that_resends_by_itself_cannot_double_a_write(connect, package, proxy):
    board = connect(package.Redis(host=HOST, port=proxy.port)).create_board("sums", **BOARD_OPTIONS)
    board.submit("ada", 10)
    proxy.drop_replies(3)
    assert board.submit("ada", 5).score == 15
    assert proxy.dropped == 3


def test_a_resent_removal_still_says_that_it_removed(connect, proxy):
    board = connect(proxy.url).create_board("sums", **BOARD_OPTIONS)
    board.submit_many({"ada": 1, "bo": 2})
    board.remove("bo")
    proxy.drop_replies(1)
    assert board.remove("ada") is True
    assert proxy.dropped == 1


@pytest.mark.parametrize("shards", [1, 4])
def test_a_batch_applies_once_whichever_reply_is_lost(connect, proxy, shards):
    db = connect(proxy.url)
    rows = [(f"p{n % 700}", 1) for n in range(2100)]
    for skip in range(4):
        board = db.create_board(f"sums-{skip}", **BOARD_OPTIONS, exact=10, shards=shards)
        proxy.drop_replies(2, skip=skip)
        assert board.submit_many(rows) == 2100
        proxy.clear_fault()
        assert_board_matches(board, {f"p{n}": 3 for n in range(700)})
    assert proxy.dropped >= 4


@pytest.mark.parametrize(("fault", "applied"), [("drop_replies", [0]), ("drop_requests", [])])
def test_an_unknown_outcome_says_so_and_settles(connect, proxy, fault, applied):
    board = connect(proxy.url, timeout=SHORT_S).create_board("sums", **BOARD_OPTIONS)
    board.submit("ada", 10)
    getattr(proxy, fault)(math.inf)
    with pytest.raises(cutline.UnknownOutcome, match=r"settle.*idempotency_key") as unknown:
        board.submit("ada", 5)
    proxy.clear_fault()
    assert board.settle(unknown.value) == board.settle(unknown.value) == applied
    assert board.standing("ada").score == 10 + 5 * len(applied)


def test_an_idempotency_key_makes_the_repeat_safe_from_another_process(connect, server, proxy):
    board = connect(proxy.url, timeout=SHORT_S).create_board("sums", **BOARD_OPTIONS)
    board.submit("ada", 10)
    proxy.drop_replies(math.inf)
    with pytest.raises(cutline.UnknownOutcome):
        board.submit("ada", 5, idempotency_key="match-1")
    assert connect(server.url).board("sums").submit("ada", 5, idempotency_key="match-1").score == 15


def test_a_write_that_was_settled_as_not_applied_cannot_arrive_late(connect, server, proxy):
    board = connect(proxy.url, timeout=SHORT_S).create_board("sums", **BOARD_OPTIONS)
    board.submit("ada", 10)
    proxy.drop_requests(math.inf)
    with pytest.raises(cutline.UnknownOutcome) as unknown:
        board.submit("ada", 5)
    proxy.clear_fault()
    assert board.settle(unknown.value) == []
    late = redis.Connection(host=HOST, port=server.port)
    late.send_packed_command([proxy.last_dropped])
    assert b"expired" in late.read_response()[0]
    late.disconnect()
    assert board.standing("ada").score == 10


@pytest.mark.parametrize("shards", [1, 4])
def test_a_disconnected_batch_accounts_for_every_row(connect, proxy, shards):
    board = connect(proxy.url, timeout=SHORT_S).create_board("sums", **BOARD_OPTIONS, shards=shards)
    board.submit("first", 1)
    rows = [(f"p{n}", 1) for n in range(9000)]
    proxy.drop_replies(math.inf, matching=b"submit", skip=2)
    with pytest.raises(cutline.BatchError) as caught:
        board.submit_many(iter(rows))
    proxy.clear_fault()
    error = caught.value
    settled = board.settle(error)
    assert error.unknown and set(settled) <= set(error.unknown)
    applied = [*range(error.applied), *error.also_applied, *settled]
    assert sorted(entry.player for entry in board.entries()) == sorted(["first", *(f"p{n}" for n in applied)])


def test_a_server_that_is_down_is_unavailable_and_not_unknown(connect, server):
    board = connect(server.url, timeout=SHORT_S).create_board("sums", **BOARD_OPTIONS)
    board.submit("ada", 10)
    server.kill()
    with pytest.raises(cutline.Unavailable, match=str(server.port)) as refusal:
        board.submit("ada", 5)
    assert not isinstance(refusal.value, cutline.UnknownOutcome)


def test_a_slow_source_of_rows_does_not_use_up_the_deadline(connect, server):
    board = connect(server.url, timeout=SHORT_S).create_board("sums", **BOARD_OPTIONS)

    def rows():
        yield from ((f"p{n}", 1) for n in range(600))
        time.sleep(SHORT_S)
        yield "last", 1

    # The first reply is NOSCRIPT, and it is read only after the source has stalled.
    assert board.submit_many(rows()) == board.count() == 601


def test_a_write_and_its_standing_take_one_round_trip(connect, default_url, prefix):
    with FaultProxy(default_url) as counting_proxy:
        board = connect(counting_proxy.url, prefix=prefix).create_board("arena")
        board.submit("ada", 1)
        before = counting_proxy.round_trips
        assert board.submit("bo", 2).rank == 1
        assert counting_proxy.round_trips - before == 1
