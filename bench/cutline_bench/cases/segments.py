"""Benchmark cases for a board with segments, against one sorted set for the board and each segment."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cutline import Entry
from cutline.storage.scripts.maintenance import PROMOTE, PROMOTE_FOR_READ
from cutline_bench.baselines import SegmentedBaseline, load_segmented_baseline
from cutline_bench.board_loader import create_loaded_board
from cutline_bench.cases.context import CaseContext, TimedCall
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.planning.memory import estimate_board_bytes, estimate_sorted_set_bytes
from cutline_bench.results import MemoryFootprint, RefillResult
from cutline_bench.timing import Contender
from cutline_bench.workload import RequestGenerator, Workload

#: The standard deviations of one game's rating change, and of a rating around its player's skill.
_GAME_POINTS, _RATING_STDDEV_POINTS = 25, 100


def load_segmented_stores(context: CaseContext) -> tuple[SegmentedBaseline, MemoryFootprint]:
    """Load the board of `context` and the baseline's sets. Return the sets and the memory of both."""
    bench_env, workload, server = context.bench_env, context.workload, context.bench_env.get_server_profile()
    _ = context.board
    before = bench_env.measure_memory_bytes()
    sets = load_segmented_baseline(bench_env, workload)
    (footprint,), used = context.get_footprints(), bench_env.measure_memory_bytes() - before
    return sets, MemoryFootprint(
        footprint.ids,
        footprint.players,
        footprint.board_bytes,
        estimate_board_bytes(workload, server).total,
        used,
        estimate_sorted_set_bytes(workload, server),
    )


def build_segment_cases(
    context: CaseContext, sets: SegmentedBaseline
) -> dict[str, Callable[[], list[Contender]]]:
    board, workload = context.board, context.workload

    def build_case(
        candidate: TimedCall, name: str, baseline: TimedCall, batch: int = 1
    ) -> Callable[[], list[Contender]]:
        return partial(
            context.build_contenders,
            RequestGenerator.generate_segment_writes,
            candidate,
            {name: baseline},
            max(1, min(batch, workload.players // 4)),
        )

    def run_mixed(write: TimedCall, read: TimedCall, entries: list[Entry]) -> None:
        write(entries)
        for entry in entries[::4]:
            read(entry)

    def read_standing(entry: Entry) -> object:
        return board.standing(entry.player, segments=True)

    def read_baseline_ranks(entry: Entry) -> object:
        return sets.standings([entry])

    def submit_entry(entry: Entry) -> object:
        return board.submit(entry.player, entry.score, segments=entry.segments, standing=False)

    def read_standings(entries: list[Entry]) -> object:
        return board.standings([entry.player for entry in entries], segments=True)

    # Warm the caches, so that no timed read is the first of its segment.
    board.standings(RequestGenerator(workload).sample_players(20_000), segments=True)
    zadds, zranks = "a ZADD a set", "ZSCORE; ZREVRANK, ZCARD a set"
    return {
        "standing": build_case(read_standing, zranks, read_baseline_ranks),
        "standings": build_case(read_standings, zranks, sets.standings, 100),
        "submit_no_standing": build_case(submit_entry, zadds, lambda entry: sets.write_members([entry])),
        "submit_many": build_case(board.submit_many, "a multi-member ZADD a set", sets.write_members, 10_000),
        "mixed": build_case(
            partial(run_mixed, board.submit_many, read_standing),
            "the same by sets",
            partial(run_mixed, sets.write_members, read_baseline_ranks),
            400,
        ),
    }


def measure_refills(
    bench_env: BenchmarkEnvironment, workload: Workload, games: int, drift: float
) -> RefillResult:
    """Measure refills while ratings vary around each player's skill and move by `drift` per game.

    The slow log gives the time of every step of the promoter, nearly all of which are refills.
    """
    workload = replace(workload, distribution="ratings", keep="latest")
    board, rng = create_loaded_board(bench_env, workload), np.random.default_rng(workload.seed)
    ratings = workload.generate_scores(np.arange(workload.players))
    # Ratings vary more than skills, so the current leaders mostly regress towards the mean.
    skills = ratings + (1500 - ratings) * (_RATING_STDDEV_POINTS / 300) ** 2
    skills += rng.normal(
        0, _RATING_STDDEV_POINTS * np.sqrt(1 - (_RATING_STDDEV_POINTS / 300) ** 2), len(skills)
    )
    reversion_rate, steps_s = (_GAME_POINTS / _RATING_STDDEV_POINTS) ** 2 / 2, 0.0
    bench_env.read_slow_commands()
    before = bench_env.read_usage()
    for _ in range(games):
        skills += drift / reversion_rate
        for numbers in np.array_split(rng.permutation(workload.players), 1 + workload.players // 20_000):
            change = reversion_rate * (skills - ratings)[numbers] + rng.normal(0, _GAME_POINTS, len(numbers))
            ratings[numbers] += np.round(change)
            board.submit_many(workload.build_rows(numbers, ratings[numbers]))
            slow = bench_env.read_slow_commands() or ()
            steps_s += (
                sum(us for words, us in slow if PROMOTE.digest in words or PROMOTE_FOR_READ.digest in words)
                / 1e6
            )
        skills -= drift / reversion_rate - drift
    total_s = bench_env.read_usage_since(before).cpu_s
    bench_env.db.drop_board(board.name)
    return RefillResult(games * workload.players, drift, total_s, steps_s)
