"""The command that measures error."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click
import numpy as np

from cutline.model.options import Keep
from cutline_bench.accuracy import METHODS, run_accuracy_study
from cutline_bench.accuracy.history import ReferenceBoard, WriteRound, generate_rounds, read_rounds
from cutline_bench.cli.options import log_progress, select_names, with_benchmark_report, workload_options
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.results import BenchmarkReport
from cutline_bench.workload import DISTRIBUTIONS, Workload


@click.command(epilog=f"Methods: {', '.join(METHODS)}. Groups: ablations, rivals.")
@workload_options(100_000, without=["distribution", "keep", "exact", "age_days"], ids="numeric")
@click.option("--updates", type=click.IntRange(0), default=2, help="Writes after each player's first.")
@click.option("--distribution", multiple=True, metavar="NAMES", help=f"Of {', '.join(DISTRIBUTIONS)}.")
@click.option("--only", multiple=True, metavar="NAMES", help="Methods or groups, as listed below.")
@click.option("--keep", type=click.Choice(get_args(Keep)), help="Default: the distribution's own, or best.")
@click.option(
    "--exact", type=click.IntRange(1), help="Default: 10,000, or 1% of the players if that is less."
)
@click.option(
    "--probes", type=click.IntRange(4), default=2000, help="Players to check, evenly spaced by rank."
)
@click.option(
    "--file", type=click.Path(exists=True, dir_okay=False), help="Your own scores, as import reads."
)
@click.option("--player", default="player", help="The file's column of ids.")
@click.option("--score", default="score", help="The file's column of scores.")
@with_benchmark_report
def accuracy(
    bench_env: BenchmarkEnvironment,
    report: BenchmarkReport,
    workload: Workload,
    updates: int,
    distribution: list[str],
    only: list[str],
    keep: Keep | None,
    exact: int | None,
    probes: int,
    file: str | None,
    player: str,
    score: str,
) -> None:
    """Compare error, bytes and speed with other sketches, before and after scores change."""
    methods = select_names(only, METHODS)
    shapes = select_names(distribution, dict.fromkeys(DISTRIBUTIONS, "all"), "--distribution")
    for unused in ("player", "score") if not file else () if distribution else ("players", "ids", "updates"):
        del report.settings[unused]

    def resize_workload(players: int, operator: Keep) -> Workload:
        tier = exact or min(workload.exact, max(1, players // 100))
        return replace(workload, players=players, keep=keep or operator, exact=tier)

    def iter_inputs() -> Iterator[tuple[str, ReferenceBoard, list[Iterable[WriteRound]]]]:
        if file:
            names, (first, *later) = read_rounds(Path(file), player, score)
            yield (
                Path(file).name,
                ReferenceBoard(resize_workload(len(names), "best"), names),
                [[first], *[later] * bool(later)],
            )
        for shape in shapes if distribution or not file else ():
            each = replace(resize_workload(workload.players, DISTRIBUTIONS[shape].keep), distribution=shape)
            spans = filter(None, [range(1), range(1, updates + 1)])
            yield (
                shape,
                ReferenceBoard(each, each.get_player_ids(np.arange(each.players))),
                [generate_rounds(each, s) for s in spans],
            )

    for label, history, stages in iter_inputs():
        for row in run_accuracy_study(bench_env, label, history, stages, methods, probes, report):
            missed = "" if row.errors.bounds_missed is None else f", {row.errors.bounds_missed} bounds missed"
            worst = f"{row.errors.worst_points:.4f} points"
            log_progress(f"{label}, {row.updates:.3g} updates: {row.method} {worst}{missed}")
