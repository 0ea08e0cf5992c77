"""The badge loop on larger boards, under concurrent duplicates, and when a reply is lost."""

import asyncio
import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import cutline
from cutline import Entry

DRAWS = {
    "whole": lambda rng: int(rng.lognormvariate(6, 1.5)),
    "tied": lambda rng: rng.randrange(12),
    "fractions": lambda rng: round(rng.gauss(0, 5), 3),
}


def get_badge_percent(badge):
    return float(badge[4:-1]) if badge else 100


@pytest.mark.parametrize(
    ("generate_score", "options"),
    [
        ("whole", {}),
        ("whole", {"shards": 3, "order": "low"}),
        ("whole", {"segments": "side", "segment_exact": 5}),
        ("tied", {"ties": "shared"}),
        ("fractions", {"keep": "latest", "order": "low"}),
        ("fractions", {"keep": "sum", "decimals": 3, "shards": 2}),
    ],
)
@pytest.mark.slow
def test_the_next_badge_is_guaranteed_and_the_previous_one_is_what_the_player_had(
    db, generate_score, options
):
    rng, board = random.Random(generate_score), db.create_board("arena", exact=100, **options)
    segment_values = [{"side": n % 2} if "segments" in options else None for n in range(6000)]
    board.submit_many(Entry(n, DRAWS[generate_score](rng), segments=segment_values[n]) for n in range(6000))
    view, earned = board.segment("side", 0) if "segments" in options else board, set()
    for player in range(0, 30, 2):
        while goal := view.next_badge(player):
            before, segment_standing = board.standing(player), view.standing(player)
            assert get_badge_percent(goal.badge) < get_badge_percent(segment_standing.badge)
            assert goal.score == view.snapshot().badge_scores()[goal.badge]
            gain = round(goal.score - before.score, 3)
            result = board.submit(player, gain if options.get("keep") == "sum" else goal.score)
            assert (result.score, result.previous_score, result.changed) == (goal.score, before.score, True)
            assert result.previous_badge == before.badge
            assert get_badge_percent(view.standing(player).badge) <= get_badge_percent(goal.badge)
            earned.add(goal.badge)
    assert len(earned) >= 4


@pytest.mark.parametrize("options", [{}, {"exact": 1}, {"shards": 3, "exact": 1}])
def test_one_of_many_concurrent_duplicates_reports_the_change(db, default_url, prefix, options):
    db.create_board("best", **options).submit_many((n, 1) for n in range(20))
    db.create_board("sum", keep="sum", **options)
    calls = [(name, n, "k" if name == "sum" else None) for name in ("best", "sum") for n in range(20)] * 3

    async def submit_gathered():
        async with cutline.aio.connect(default_url, prefix=prefix) as other:
            boards = {name: await other.board(name) for name in ("best", "sum")}
            return await asyncio.gather(*(boards[b].submit(n, 7, idempotency_key=key) for b, n, key in calls))

    boards = {name: db.board(name) for name in ("best", "sum")}
    with ThreadPoolExecutor(4) as pool:
        together = pool.submit(asyncio.run, submit_gathered())
        alone = list(
            pool.map(lambda call: boards[call[0]].submit(call[1], 7, idempotency_key=call[2]), calls)
        )
    results = list(zip(calls * 2, alone + together.result(), strict=True))
    assert Counter(call for call, result in results if result.changed) == dict.fromkeys(calls, 1)
    assert all(result.replayed == (call[0] == "sum" and not result.changed) for call, result in results)


@pytest.mark.parametrize("options", [{}, {"exact": 1}, {"shards": 3, "exact": 1}])
def test_gathered_writes_of_one_player_each_report_their_own_step(db, default_url, prefix, options):
    db.create_board("arena", keep="sum", **options).submit_many((n, n + 0.5) for n in range(19))

    async def main():
        async with cutline.aio.connect(default_url, prefix=prefix) as other:
            board = await other.board("arena")
            return await asyncio.gather(*(board.submit("ada", 1) for _ in range(20)))

    results = asyncio.run(main())
    assert [(row.previous_score, row.score) for row in results] == [(n or None, n + 1) for n in range(20)]
    assert all(row.rank_low <= max(1, 20 - row.score) <= row.rank_high for row in results)
    pushes = [row.badge for row in results if row.badge != row.previous_badge]
    assert pushes == ["Top 50%", "Top 25%", "Top 10%", "Top 5%"]


@pytest.mark.parametrize("exact", [100, 1], ids=["inside", "outside"])
def test_a_write_whose_reply_is_lost_still_reports_its_change(proxy, exact):
    with cutline.connect(proxy.url) as db:
        board = db.create_board("arena", exact=exact)
        board.submit_many((n, n) for n in range(10))
        proxy.drop_replies(1)
        result = board.submit(0, 5.5)
    assert (result.previous_score, result.changed, result.replayed, proxy.dropped) == (0, True, False, 1)


def test_the_change_is_that_of_the_reported_period_and_holds_with_max_age_and_untracked(db):
    board = db.create_board("arena", periods=["all", "daily"], shards=2, exact=1)
    board.period("all").submit_many((n, n) for n in range(100))
    assert not board.submit(90, 3).changed and board.period("daily").standing(90).score == 3
    cached = board.submit(80, 97, max_age=60)
    assert (cached.previous_score, cached.previous_badge, cached.badge) == (80, "Top 25%", "Top 5%")

    runs = db.create_board("runs", track=False, exact=1)
    runs.submit_many((n, n) for n in range(100))
    result = runs.submit(60, 80, previous=60)
    assert (result.previous_score, result.previous_badge, result.badge) == (60, "Top 50%", "Top 25%")


def test_results_have_a_plain_form(db):
    board = db.create_board("arena", segments="country")
    written = board.submit("ada", 5, segments={"country": "DE"})
    assert (
        dict(written)
        == written.to_dict()
        == board.standing("ada").to_dict()
        | {
            "previous_score": None,
            "previous_badge": None,
            "changed": True,
            "replayed": False,
        }
    )
    assert board.page().to_dict() == {"rows": board.top().to_dicts(), "cursor": None}
    nested = [board.standing("ada", segments=True), *board.export(), board.info(), board.audit()]
    assert json.loads(json.dumps(list(map(dict, nested))))[0]["segments"]["country"]["segment"] == "DE"
