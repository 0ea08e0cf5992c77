"""The benchmark's own instruments: timing, ground truth, the loader and the baselines."""

from dataclasses import replace

import numpy as np
import pytest

from cutline_bench import baselines, board_loader, footprints
from cutline_bench.accuracy import truth
from cutline_bench.environment import open_environment
from cutline_bench.timing import Contender, TimingConfig, measure_latency, time_contenders
from cutline_bench.workload import DISTRIBUTIONS, ID_SHAPES, RequestGenerator, Workload


def build_sorted_rows(workload):
    numbers = np.arange(workload.players)
    return sorted(workload.build_rows(numbers, workload.generate_scores(numbers)), key=lambda row: -row[1])


def test_latency_includes_a_stall_in_every_delayed_call():
    now = 0.0

    def advance_clock(seconds):
        nonlocal now
        now += seconds
        return now

    contender = Contender("", lambda call: advance_clock(0.6 if call == 0 else 0))
    latency = measure_latency(contender, 1000, 1, lambda: advance_clock(1e-5), advance_clock)
    assert (latency.calls, latency.p50_ms, latency.p99_ms) == pytest.approx((1000, 110, 590), rel=0.02)


def test_contender_order_reverses_each_round(bench_env):
    call_order = []
    contenders = [Contender(name, lambda _, name=name: call_order.append(name)) for name in "ab"]
    time_contenders(bench_env, contenders, TimingConfig(0, 3), warm_up=False)
    assert "".join(call_order) == "abbaab"


def test_longest_command_is_filtered_by_prefix_and_reported_once():
    spin = "for i = 1, 2e6 do end"
    with open_environment() as bench_env:
        bench_env.read_longest_ms()
        bench_env.client.eval(spin, 1, "another-program")
        assert bench_env.read_longest_ms() is None
        bench_env.client.eval(spin, 1, bench_env.make_key("ours"))
        assert bench_env.read_longest_ms() >= 1
        assert bench_env.read_longest_ms() is None


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_ranks_computed_in_slices_match_a_full_sort(monkeypatch, distribution):
    monkeypatch.setattr(truth, "_PLAYERS_PER_SLICE", 170)
    workload = Workload(1000, distribution=distribution, exact=10)
    rows, found = build_sorted_rows(workload), truth.compute_initial_truth(workload, 120)
    assert [rows[rank - 1] for rank in found.ranks] == list(zip(found.players, found.scores, strict=True))
    assert found.as_good_counts.tolist() == [sum(row[1] >= score for row in rows) for score in found.scores]
    assert set(range(1, 31)) <= set(found.ranks.tolist())


@pytest.mark.slow
def test_multi_run_load_is_complete_and_wrong_ground_truth_is_detected(bench_env, monkeypatch):
    monkeypatch.setattr(board_loader, "_ROWS_PER_RUN", 700)
    monkeypatch.setattr(board_loader, "_MIN_PLAYERS_FOR_POOL", 0)
    workload = Workload(3000, "uuid", "few-values", shards=3, exact=30)
    board = board_loader.create_loaded_board(bench_env, workload)
    assert [(row.player, row.score) for row in board.export()] == build_sorted_rows(workload)
    assert board.audit().ok
    ground_truth = truth.compute_initial_truth(workload, 100)
    standings = board.standings(ground_truth.players)
    assert ground_truth.check_standings(standings).bounds_missed == 0
    for wrong in (
        replace(ground_truth, ranks=ground_truth.ranks + 3000),
        replace(ground_truth, as_good_counts=ground_truth.as_good_counts + 300),
    ):
        assert wrong.check_standings(standings).bounds_missed == len(standings)


def test_sharded_baseline_returns_correct_ranks(bench_env):
    workload = Workload(500, distribution="signed-floats", shards=4)
    baselines.load_baseline(bench_env, workload, sets := baselines.ShardedBaseline(bench_env, workload))
    rows = build_sorted_rows(workload)
    assert sets.standings([player for player, _ in rows]) == [(rank, 500) for rank in range(1, 501)]
    assert [(player.decode(), score) for player, score in sets.top(20)] == rows[:20]


@pytest.mark.parametrize("ids", ID_SHAPES)
def test_player_ids_are_unique_and_independent_of_the_slice(ids):
    workload = Workload(20_000, ids)
    player_ids = workload.get_player_ids(np.arange(20_000))
    assert len(set(player_ids)) == 20_000
    assert workload.get_player_ids(np.array([19_999, 7])) == [player_ids[19_999], player_ids[7]]


@pytest.mark.parametrize(("ties", "distinct_score_count"), [("first", 300), ("shared", 10)])
def test_the_memory_baseline_breaks_ties_only_if_the_board_does(bench_env, ties, distinct_score_count):
    footprints._SortedSetStore(bench_env, Workload(300, distribution="few-values", ties=ties))
    (key,) = bench_env.client.scan_iter(f"{bench_env.prefix}:zset*", count=10_000)
    scores = {score for _, score in bench_env.client.zrange(key, 0, -1, withscores=True)}
    assert len(scores) == distinct_score_count


def test_half_of_generated_writes_improve_the_best_score():
    best, changes = dict(build_sorted_rows(workload := Workload(100))), []
    for player, score in RequestGenerator(workload).generate_writes(5000):
        changes.append(score > best[player])
        best[player] = max(score, best[player])
    assert 0.45 < np.mean(changes[-2000:]) < 0.55
