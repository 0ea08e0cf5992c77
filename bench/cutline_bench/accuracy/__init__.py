"""The accuracy study: compares Cutline, its ablations and other sketches with a full sort."""

import time
from collections.abc import Iterable, Iterator, Sequence

from cutline_bench.accuracy import baseline_sketches, boards
from cutline_bench.accuracy.history import ReferenceBoard, WriteRound
from cutline_bench.accuracy.method import RankingMethod, UnsupportedMethod
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.results import AccuracyResult, BenchmarkReport
from cutline_bench.workload import Workload

#: The group of each method, which `--only` also accepts.
METHODS = {
    "cutline": "cutline",
    **dict.fromkeys(boards.ABLATIONS, "ablations"),
    **dict.fromkeys(baseline_sketches.BASELINE_SKETCHES, "rivals"),
}


def _create_methods(
    bench_env: BenchmarkEnvironment, workload: Workload, names: Sequence[str], report: BenchmarkReport
) -> dict[str, RankingMethod]:
    methods: dict[str, RankingMethod] = {}
    for name in names:
        try:
            if name in baseline_sketches.BASELINE_SKETCHES:
                methods[name] = baseline_sketches.BASELINE_SKETCHES[name](bench_env)
            else:
                methods[name] = boards.CutlineMethod(bench_env, workload, boards.ABLATIONS.get(name))
        except UnsupportedMethod as reason:
            report.skipped[name] = str(reason)
    return methods


def run_accuracy_study(
    bench_env: BenchmarkEnvironment,
    label: str,
    history: ReferenceBoard,
    stages: Iterable[Iterable[WriteRound]],
    names: Sequence[str],
    probe_count: int,
    report: BenchmarkReport,
) -> Iterator[AccuracyResult]:
    """Apply the same writes to every method, and yield each method's errors after each stage."""
    methods = _create_methods(bench_env, history.workload, names, report)
    writing_s = dict.fromkeys(methods, 0.0)
    for write_rounds in stages:
        for write_round in write_rounds:
            writes = history.apply_round(write_round)
            for name, method in methods.items():
                started = time.perf_counter()
                method.feed(writes)
                writing_s[name] += time.perf_counter() - started
        truth = history.compute_truth(probe_count)
        for name, method in methods.items():
            started = time.perf_counter()
            errors = method.measure_errors(truth)
            reads_per_s = errors.probes / (time.perf_counter() - started)
            writes_per_s = history.write_count / writing_s[name] if method.is_timed else None
            updates = history.write_count / truth.total - 1
            row = AccuracyResult(
                label, name, truth.total, updates, errors, *method.measure_bytes(), writes_per_s, reads_per_s
            )
            report.accuracy.append(row)
            yield row
    bench_env.delete_keys()
