"""Batches whose pages the client reads before the write."""

import asyncio
import random

import pytest

import cutline
from cutline.ops.write.prefetch import PageRead
from support.leaks import connect_raw

PLAYERS = [f"player_{10_000 + number}" for number in range(400)]
SCORES = {player: 1000 + index for index, player in enumerate(PLAYERS)}


@pytest.fixture
def after_read(monkeypatch):
    """Return a list of functions. One is removed and called between each page read and its write."""
    callbacks, parse_reply = [], PageRead.parse_reply

    def parse_and_call(page_read, reply):
        prefetch = parse_reply(page_read, reply)
        if callbacks:
            callbacks.pop()()
        return prefetch

    monkeypatch.setattr(PageRead, "parse_reply", parse_and_call)
    yield callbacks
    assert not callbacks


@pytest.fixture
def other_client(setup, prefix):
    with cutline.connect(setup[0], prefix=prefix) as database:
        yield database


def read_scores(board, players):
    return {each.player: each.score for each in board.standings(list(players)) if each}


@pytest.mark.parametrize("setup", ["plain-asyncio", "cluster-asyncio"], indirect=True)
@pytest.mark.parametrize(
    ("keep", "order"), [("best", "high"), ("best", "low"), ("sum", "high"), ("latest", "low")]
)
def test_batches_match_a_model_with_repeated_players_and_changing_layouts(create_board, keep, order):
    board, generator, expected = create_board(keep=keep, order=order, exact=10), random.Random(1), {}
    players = [*PLAYERS, *(f"other_{10_000 + number}" for number in range(100)), "ada", "a", "0", "256"]
    combine = {"best": max if order == "high" else min, "sum": lambda a, b: a + b, "latest": lambda _, b: b}
    for row_count, scale in [(300, 1), (400, 1), (900, 1), (400, 0.5), (400, 1000), (400, 2**-2), (400, 1)]:
        rows = [(generator.choice(players), generator.randint(-99, 99) * scale) for _ in range(row_count)]
        assert board.submit_many(rows) == row_count
        for player, score in rows:
            expected[player] = combine[keep](expected[player], score) if player in expected else score
    assert read_scores(board, players) == expected


CONCURRENT_WRITES = {
    "update": dict.fromkeys(PLAYERS[:50], 7),
    "wider scores": dict.fromkeys(PLAYERS[:50], 2**40),
    "same bytes with another tag": {player: score / 1000 for player, score in SCORES.items()},
    "same suffixes with another template": {f"other_{key[7:]}": score for key, score in SCORES.items()},
    "split": {f"player_{20_000 + number}": 5 for number in range(2000)},
    "removal": dict.fromkeys(PLAYERS[:20]),
}


@pytest.mark.parametrize("setup", ["plain-asyncio"], indirect=True)
@pytest.mark.parametrize("change", CONCURRENT_WRITES)
def test_a_write_between_the_read_and_the_batch_is_not_lost(create_board, other_client, after_read, change):
    board = create_board(keep="sum", ties="shared", exact=10, decimals=3)
    board.submit_many(SCORES)
    other_board, changes = other_client.board("arena"), CONCURRENT_WRITES[change]
    if change == "removal":
        after_read.append(lambda: list(map(other_board.remove, changes)))
    else:
        after_read.append(lambda: other_board.set_many(changes))
    board.submit_many(dict.fromkeys(PLAYERS, 1))
    stored = SCORES | changes
    expected = stored | {player: round((stored[player] or 0) + 1, 3) for player in PLAYERS}
    assert read_scores(board, expected) == expected


@pytest.mark.parametrize("setup", ["plain-asyncio"], indirect=True)
class TestOmittedRows:
    @pytest.fixture
    def board(self, create_board):
        board = create_board(exact=10, min_score=0)
        board.submit_many(SCORES)
        return board

    def test_a_rejected_row_keeps_its_number(self, board):
        rows = [(player, 1) for player in PLAYERS[:200]]
        rows[20], rows[150], rows[160] = (PLAYERS[20], 5000), (PLAYERS[150], -1), (PLAYERS[160], 5000)
        with pytest.raises(cutline.BatchError, match="row 150") as raised:
            board.submit_many(rows)
        assert raised.value.applied == 150
        assert (board.standing(PLAYERS[20]).score, board.standing(PLAYERS[160]).score) == (5000, 1160)

    def test_a_closed_period_rejects_the_first_row(self, board, other_client, after_read):
        after_read.append(lambda: other_client.board("arena").period("all").close(force=True))
        for _ in range(2):
            with pytest.raises(cutline.BatchError, match="row 0") as raised:
                board.submit_many(dict.fromkeys(PLAYERS, 1))
            assert isinstance(raised.value.__cause__, cutline.PeriodClosed)

    def test_a_player_who_was_banned_after_the_read_is_rejected(self, board, other_client, after_read):
        after_read.append(lambda: other_client.board("arena").ban(PLAYERS[70]))
        with pytest.raises(cutline.BatchError, match="row 70"):
            board.submit_many(dict.fromkeys(PLAYERS, 1))

    def test_a_row_is_sent_if_it_improves_any_period(self, create_board):
        board = create_board(periods=["all", "yearly"], exact=10)
        board.submit_many(dict.fromkeys(PLAYERS, 1))
        board.period("all").submit_many(SCORES)
        board.submit_many(dict.fromkeys(PLAYERS, 5))
        assert read_scores(board.period("yearly"), PLAYERS) == dict.fromkeys(PLAYERS, 5)
        assert read_scores(board.period("all"), PLAYERS) == SCORES


def test_worse_rows_cost_no_commands_and_better_rows_read_no_page(server):
    with cutline.connect(server.url) as db, connect_raw(server.url) as raw_client:
        board = db.create_board("arena", exact=10)
        board.submit_many(SCORES)
        db.promote()
        board.count()
        raw_client.config_resetstat()
        rows = {player: 900 + index % 2 * 400 for index, player in enumerate(PLAYERS[:200])}
        assert board.submit_many(rows) == 200
        statistics = raw_client.info("commandstats")
        assert statistics["cmdstat_get"]["calls"] < 10
        assert 100 <= statistics["cmdstat_setrange"]["calls"] < 110


def test_new_players_are_appended_without_reading_their_pages(server):
    with cutline.connect(server.url) as db, connect_raw(server.url) as raw_client:
        board = db.create_board("arena", exact=10)
        board.submit_many({f"player_{10_000 + number}": 1000 + number for number in range(4000)})
        db.promote()
        raw_client.config_resetstat()
        new_scores = {f"player_{20_000 + number}": 500 + number for number in range(64)}
        board.submit_many(new_scores)
        assert raw_client.info("commandstats")["cmdstat_get"]["calls"] < 40
        assert read_scores(board, new_scores) == new_scores


def test_settling_a_lost_reply_includes_the_omitted_rows(proxy):
    with cutline.connect(proxy.url, timeout=0.6) as db:
        board = db.create_board("arena", exact=10)
        board.submit_many(SCORES)
        proxy.drop_replies(1000, matching=b"omitted_ids")
        with pytest.raises(cutline.BatchError) as raised:
            board.submit_many(dict.fromkeys(PLAYERS[:100], 1) | {PLAYERS[5]: 5000})
        proxy.clear_fault()
        assert list(board.settle(raised.value)) == list(raised.value.unknown) == list(range(100))


def test_gathered_submits_report_each_row_of_a_repeated_player(plain_url, prefix):
    async def submit_concurrently():
        async with cutline.aio.connect(plain_url, prefix=prefix) as db:
            board = await db.create_board("arena", keep="sum", exact=10)
            await board.submit_many(SCORES)
            return await asyncio.gather(*(board.submit(player, 1) for player in PLAYERS[-100:] * 2))

    expected = [(SCORES[x] + step, SCORES[x] + step + 1) for step in (0, 1) for x in PLAYERS[-100:]]
    assert [(x.previous_score, x.score) for x in asyncio.run(submit_concurrently())] == expected
