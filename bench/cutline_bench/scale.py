"""Loads one board of any size, and checks its memory against the plan, its bounds and its p99 latency."""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cutline import Board
from cutline.files import import_file
from cutline_bench.accuracy.truth import compute_initial_truth
from cutline_bench.board_loader import create_empty_board, create_loaded_board, warm_up
from cutline_bench.cases.context import CUTLINE
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.planning.memory import estimate_board_bytes
from cutline_bench.results import BenchmarkReport, CaseResult, MemoryFootprint, ScaleResult
from cutline_bench.timing import Contender, TimingConfig, time_contenders
from cutline_bench.workload import RequestGenerator, Workload, range_to_array, to_python_scores

LOAD_METHODS = ("fill", "file", "array")
_SCORES_PER_ARRAY = 4_000_000
_ROWS_PER_LOG_LINE = 5_000_000


def _load_board(
    bench_env: BenchmarkEnvironment, workload: Workload, load_method: str, log: Callable[[str], None]
) -> tuple[Board, float]:
    """Return the loaded board and the load time in seconds. Only `fill` includes generating the players."""
    done = 0

    def report_progress(rows: int) -> None:
        nonlocal done
        done += rows
        if done % _ROWS_PER_LOG_LINE < rows:
            log(f"{done:,} loaded")

    if load_method == "fill":
        started = time.perf_counter()
        return create_loaded_board(bench_env, workload, report_progress), time.perf_counter() - started
    if load_method == "file":
        bench_env.require_free_memory(estimate_board_bytes(workload, bench_env.get_server_profile()).total)
        board = create_empty_board(bench_env, workload)
        with tempfile.TemporaryDirectory(prefix="cutline-bench-") as directory:
            workload.write_csv(path := Path(directory, "scores.csv"))
            started = time.perf_counter()
            import_file(bench_env.db, board.name, path)
            return board, time.perf_counter() - started
    board, seconds = create_empty_board(bench_env, workload, track=False), 0.0
    for numbers in map(range_to_array, workload.split_players(_SCORES_PER_ARRAY)):
        scores, started = workload.generate_scores(numbers), time.perf_counter()
        board.submit_array(scores, numbers)
        seconds += time.perf_counter() - started
        report_progress(len(numbers))
    return board, seconds


def _get_peak_rss_bytes() -> int:
    """Return the peak resident memory of this process or of its largest worker."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak if sys.platform == "darwin" else 1024 * peak


def _build_contenders(board: Board, traffic: RequestGenerator, tracked: bool) -> dict[str, Contender]:
    """Return contenders with the same names as the cases of `run`, so that the planner can read either."""
    by_score = Contender(
        CUTLINE, board.standing_of, lambda calls: to_python_scores(traffic.sample_scores(calls))
    )
    writes = traffic.generate_writes if tracked else traffic.generate_new_players
    return {
        **({"standing": Contender(CUTLINE, board.standing, traffic.sample_players)} if tracked else {}),
        "standing_of": by_score,
        "snapshot": Contender(CUTLINE, lambda _: board.snapshot()),
        "submit": Contender(CUTLINE, lambda row: board.submit(*row), writes),
        "submit_no_standing": Contender(CUTLINE, lambda row: board.submit(*row, standing=False), writes),
    }


def check_at_scale(
    bench_env: BenchmarkEnvironment,
    workload: Workload,
    load_method: str,
    probe_count: int,
    timing_config: TimingConfig,
    report: BenchmarkReport,
    log: Callable[[str], None],
) -> None:
    tracked, players = load_method != "array", workload.players
    log(f"Loading {players:,} players")
    warm_up(bench_env, workload)
    before = bench_env.measure_memory_bytes()
    board, load_s = _load_board(bench_env, workload, load_method, log)
    peak_bytes, longest_ms = _get_peak_rss_bytes(), bench_env.read_longest_ms()
    planned = estimate_board_bytes(workload, bench_env.get_server_profile()).total if tracked else None
    report.memory.append(
        MemoryFootprint(workload.ids, players, bench_env.measure_memory_bytes() - before, planned)
    )

    log(f"Loaded in {load_s:.1f} s. Working out true ranks")
    truth = compute_initial_truth(workload, probe_count, shared=not tracked)
    answers = board.standings(truth.players) if tracked else [*map(board.standing_of, truth.scores.tolist())]
    report.scale = ScaleResult(
        players, load_method, load_s, peak_bytes, longest_ms, truth.check_standings(answers)
    )

    log("Timing calls")
    for name, contender in _build_contenders(board, RequestGenerator(workload), tracked).items():
        report.races.append(
            CaseResult(name, players, workload.shards, time_contenders(bench_env, [contender], timing_config))
        )
