"""Random sequences of writes, removals and promoter steps, checked against the sorted-list model."""

import os
import uuid

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import cutline
from cutline.client.backend import get_backend
from cutline.ops.core import period_states
from cutline.ops.core.requests import execute_requests
from cutline.ops.period_tasks import compaction
from cutline.storage import scripts
from support.model import BoardModel, assert_monotonic

EXAMPLES = int(os.environ.get("CUTLINE_TEST_EXAMPLES", "15"))

ODD_IDS = [
    "007",
    "7",
    "é/한",
    "x" * 65,
    "y" * 256,
    str(uuid.UUID(int=0xABC)),
    str(uuid.UUID(int=0xABC)).upper(),
]
players = st.sampled_from([*ODD_IDS, *(f"p{i}" for i in range(250))])
scores = st.one_of(
    st.integers(-3, 5),
    st.integers(10**9, 10**9 + 300),
    st.floats(-1e6, 1e6),
    st.sampled_from([0.1, 0.2, 0.3, -0.0, 3.5, 99.99, 5e-324, -1e-300, 2**40 + 0.5]),
)
tiebreaks = st.sampled_from([-1.5, 0, 2, 40])
options = st.fixed_dictionaries(
    {
        "order": st.sampled_from(["high", "low"]),
        "keep": st.sampled_from(["best", "latest", "sum"]),
        "ties": st.sampled_from(["first", "last", "random", "shared"]),
        "tiebreak": st.sampled_from([None, None, "high", "low"]),
        "exact": st.sampled_from([1, 3, 8, "all"]),
        "shards": st.sampled_from([1, 1, 3]),
    }
)


class BoardStateMachine(RuleBasedStateMachine):
    def __init__(self, db):
        super().__init__()
        self.db, self.board = db, None

    @initialize(options=options)
    def create(self, options):
        self.board, self.model, self.options = (
            self.db.create_board("churn", **options),
            BoardModel(**options),
            options,
        )
        # Its cached period state becomes stale whenever the first handle grows or rebuilds the board.
        self.other = self.db.board("churn")

    def teardown(self):
        if self.board:
            try:
                self.read_everything()
            finally:
                self.db.drop_board("churn")

    def get_tiebreak(self, tiebreak):
        return tiebreak if self.options["tiebreak"] else None

    def assert_standings(self, *standings):
        ranks = self.model.get_ranks()
        for standing in standings:
            self.model.assert_standing(standing, ranks, self.options["shards"])

    @rule(player=players, score=scores, tiebreak=tiebreaks, action=st.sampled_from(["submit", "set"]))
    def write(self, player, score, tiebreak, action):
        getattr(self.model, action)(player, score, self.get_tiebreak(tiebreak))
        self.assert_standings(
            getattr(self.other, action)(player, score, tiebreak=self.get_tiebreak(tiebreak))
        )

    @rule(
        pool=st.lists(scores, min_size=1, max_size=12),
        size=st.integers(1, 400),
        random=st.randoms(use_true_random=True),
    )
    def write_many(self, pool, size, random):
        spread = random.choice([0, 0, 1, 0.001])
        rows = [
            cutline.Entry(
                f"p{random.randrange(250)}",
                random.choice(pool) + spread * random.randrange(100),
                tiebreak=self.get_tiebreak(random.randrange(3)),
            )
            for _ in range(size)
        ]
        for row in rows:
            self.model.submit(row.player, row.score, row.tiebreak)
        assert self.board.submit_many(rows if self.options["tiebreak"] else [row[:2] for row in rows]) == size

    @rule(player=players)
    def remove(self, player):
        assert self.board.remove(player) == self.model.remove(player)

    @rule(count=st.integers(1, 12), demote=st.booleans())
    def remove_top_players(self, count, demote):
        for player in self.model.get_sorted_players()[:count]:
            if demote:
                worst = 10**12 * self.model.sign
                self.model.set(player, worst, self.get_tiebreak(0))
                self.assert_standings(self.board.set(player, worst, tiebreak=self.get_tiebreak(0)))
            else:
                assert self.board.remove(player) and self.model.remove(player)

    @rule(start=st.sampled_from(["compact", "tighten", "reset", None]))
    def run_promoter_step(self, start):
        run_promoter_step(self.board, start)

    @rule()
    def promote(self):
        self.board.promote()
        ranks = self.model.get_ranks()
        best = [player for player in ranks if ranks[player] <= self.model.exact]
        if self.options["ties"] != "shared":
            assert all(standing.exact for standing in self.other.standings(best))

    @rule(score=scores, other=scores)
    def read_scores(self, score, other):
        self.assert_standings(self.other.standing_of(score))
        low, high = sorted([score, other])
        found = self.board.count_between(low, high)
        assert (
            found.low
            <= sum(low <= record.score <= high for record in self.model.players.values())
            <= found.high
        )
        assert found.low <= found.value <= found.high

    @rule(n=st.integers(1, 8), offset=st.integers(0, 7))
    def read_top(self, n, offset):
        ordered = self.model.get_sorted_players()
        if offset < len(ordered) and min(offset + n, len(ordered)) > self.model.exact:
            with pytest.raises(cutline.PastExactTier):
                self.other.top(n, offset)
            return
        rows = self.other.top(n, offset)
        assert [row.player for row in rows] == ordered[offset : offset + n]
        assert all(row.exact for row in rows)
        self.assert_standings(*rows)
        assert rows == self.board.standings([row.player for row in rows])

    @rule(index=st.integers(0, 30), n=st.integers(0, 3))
    def read_around(self, index, n):
        ordered = self.model.get_sorted_players()
        if index < len(ordered):
            rows = self.other.around(ordered[index], n)
            self.assert_standings(*rows)
            indexes = [ordered.index(row.player) for row in rows]
            assert indexes == sorted(set(indexes)) and index in indexes
            expected_indexes = list(range(max(0, index - n), min(len(ordered), index + n + 1)))
            assert all(
                at in expected_indexes for at, row in zip(indexes, rows, strict=True) if not row.sampled
            )
            if expected_indexes[-1] < self.model.exact:
                assert indexes == expected_indexes and not any(row.sampled for row in rows)

    @rule()
    def read_everything(self):
        ranks = self.model.get_ranks()
        standings = self.other.standings(list(ranks))
        self.assert_standings(*standings)
        assert_monotonic(standings, self.model.sign)
        assert [(row.player, row.rank) for row in self.board.export()] == list(ranks.items())
        assert self.board.count() == len(ranks)
        report = self.board.audit()
        assert report.ok and report.complete, report


def run_promoter_step(board, start):
    driver, _, handle = get_backend(board)
    period_shards = period_states.get_period_shards(handle, "all")
    if start == "compact":
        for period_shard in period_shards:
            period_shard.generation_to_compact = b"next" if period_shard.rebuilding else b"live"
        return driver.run(compaction.compact_logs(handle, period_shards))
    requests = list(map(scripts.build_promote_request, period_shards))
    for request in requests:
        request.arguments["start"] = start
    return driver.run(execute_requests(handle, requests))


@pytest.mark.parametrize("server", ["stack_url", "plain_url"])
@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.slow
def test_a_board_equals_the_model_under_any_churn(request, server, number, prefix, monkeypatch):
    # One bucket a step, so that writes and reads fall in the middle of refills, rebuilds and repairs.
    monkeypatch.setattr("cutline.storage.scripts.maintenance._BUCKETS_PER_SCAN", 1)
    with cutline.connect(request.getfixturevalue(server), prefix=prefix) as db:
        run_state_machine_as_test(
            seed(f"{server} {number}")(lambda: BoardStateMachine(db)),
            settings=settings(
                max_examples=EXAMPLES,
                stateful_step_count=40,
                deadline=None,
                phases=[Phase.generate],
                database=None,
                suppress_health_check=list(HealthCheck),
            ),
        )
