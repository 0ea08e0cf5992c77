"""The options that the commands share, and the output of their reports."""

import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from cutline.cli.arguments import FiniteFloatRange
from cutline.cli.output import escape_controls, print_json, print_table
from cutline.model.options import MAX_SHARDS, Keep
from cutline.model.segments import MAX_DIMENSION_VALUES, MAX_DIMENSIONS
from cutline_base.target import open_output
from cutline_bench.environment import open_environment
from cutline_bench.report.page import render_html_report
from cutline_bench.report.tables import ReportTable, build_report_tables
from cutline_bench.results import BenchmarkReport
from cutline_bench.server_binary import server_binary_option
from cutline_bench.timing import TimingConfig
from cutline_bench.workload import DISTRIBUTIONS, ID_SHAPES, Workload

type Command = Callable[..., None]
type Decorator = Callable[[Command], Command]


_WORKLOAD_OPTIONS: dict[str, tuple[Any, str]] = {
    "players": (click.IntRange(1, 10**11), "Players on the board."),
    "ids": (click.Choice(ID_SHAPES), "The shape of the ids."),
    "distribution": (click.Choice(list(DISTRIBUTIONS)), "The shape of the scores."),
    "keep": (click.Choice(get_args(Keep)), "The operator."),
    "ties": (click.Choice(["first", "shared"]), "The tie rule."),
    "shards": (click.IntRange(1, MAX_SHARDS), "Shards of the board."),
    "exact": (click.IntRange(2, 10**7), "The size of the exact tier."),
    "age_days": (
        FiniteFloatRange(0, 36_500),
        "The board's age, which sets the size of its tie-break timestamps.",
    ),
    "seed": (click.IntRange(0, 2**32), "Seeds every id, score and request."),
}


def workload_options(
    players: int | None, without: Sequence[str] = (), with_ties: bool = False, **defaults: Any
) -> Decorator:
    """Add an option for each field of `Workload`, and pass their values to the command as `workload`."""
    names = [name for name in _WORKLOAD_OPTIONS if name not in without and (with_ties or name != "ties")]
    given = {field.name: field.default for field in fields(Workload)} | defaults

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            command(workload=Workload(**{name: arguments.pop(name) for name in names}), **arguments)

        decorated: Command = run
        for name in reversed(names):
            kind, text = _WORKLOAD_OPTIONS[name]
            default = players if name == "players" else given[name]
            default_option: dict[str, Any] = {"required": True} if default is None else {"default": default}
            decorated = click.option(f"--{name.replace('_', '-')}", type=kind, help=text, **default_option)(
                decorated
            )
        return decorated

    return decorate


def dimensions_option(*default: int) -> Decorator:
    def check_dimension_count(
        _: click.Context, __: click.Parameter, given: tuple[int, ...]
    ) -> tuple[int, ...]:
        if len(given) > MAX_DIMENSIONS:
            raise click.BadParameter(f"a board has at most {MAX_DIMENSIONS} dimensions")
        return given

    return click.option(
        "--dimension",
        "dimensions",
        type=click.IntRange(1, MAX_DIMENSION_VALUES),
        multiple=True,
        default=default,
        callback=check_dimension_count,
        metavar="VALUES",
        help="A dimension of segments, by its number of values. Repeatable.",
    )


def timing_options(seconds: float, rate: float | None = None) -> Decorator:
    def decorate(command: Command) -> Command:
        @click.option(
            "--seconds",
            type=FiniteFloatRange(0, 3600),
            default=seconds,
            help="The duration of each contender's round.",
        )
        @click.option("--rounds", type=click.IntRange(1), default=3, help="Alternating rounds.")
        @click.option(
            "--rate",
            type=FiniteFloatRange(0, min_open=True),
            default=rate,
            help="Arrivals a second for p50 and p99. Without it, half of the slowest contender's speed.",
        )
        @wraps(command)
        def run(seconds: float, rounds: int, rate: float | None, **arguments: Any) -> None:
            command(timing_config=TimingConfig(seconds, rounds, rate), **arguments)

        return run

    return decorate


def _check_writable(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Check `path` before the run starts, so that the results of a long run are not lost."""
    if path and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise click.BadParameter(f"{path.parent} is not a writable directory")
    return path


def with_benchmark_report(command: Command) -> Command:
    """Pass the command an open `bench_env` and an empty `report`, then print and save the report."""
    file = click.Path(dir_okay=False, path_type=Path)

    # Not CUTLINE_REDIS_URL: a benchmark must never reach a live server because of a shell's settings.
    @click.option("--redis", metavar="URL", is_eager=True, help="Your own server. Default: a throwaway one.")
    @server_binary_option
    @click.option(
        "--modules/--no-modules", default=True, help="Whether the throwaway server has the sketches."
    )
    @click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")
    @click.option("--save", type=file, callback=_check_writable, help="Also write the JSON to this file.")
    @click.option(
        "--html", type=file, callback=_check_writable, help="Also write a page with charts to this file."
    )
    @wraps(command)
    def run(
        redis: str | None,
        server_binary: Path | None,
        modules: bool,
        as_json: bool,
        save: Path | None,
        html: Path | None,
        **arguments: Any,
    ) -> None:
        context = click.get_current_context()
        hidden = ("redis", "server_binary", "modules", "as_json", "save", "html")
        settings = {
            name: ",".join(map(str, value)) if isinstance(value, tuple) else value
            for name, value in sorted(context.params.items())
            if name not in hidden and value not in (None, ())
        }
        # SIGTERM then runs the same cleanup as Ctrl-C.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        context.call_on_close(lambda: signal.signal(signal.SIGTERM, previous))
        with open_environment(redis, modules=modules, server_binary=server_binary) as bench_env:
            if redis:
                log_progress(f"Writing under the prefix {bench_env.prefix}:, which is deleted at the end")
            report = BenchmarkReport(
                str(context.command.name), settings, bench_env.describe(), bench_env.get_server_profile()
            )
            command(bench_env=bench_env, report=report, **arguments)
        print_json(report) if as_json else print_tables(build_report_tables(report))
        if save:
            with open_output(save) as stream:
                stream.write(msgspec.json.format(msgspec.json.encode(report)))
        if html:
            with open_output(html) as stream:
                stream.write(render_html_report(report).encode())

    return run


def log_progress(message: str) -> None:
    click.echo(escape_controls(message), err=True)


def print_tables(report_tables: Iterable[ReportTable]) -> None:
    for table in report_tables:
        click.echo(f"\n{escape_controls(table.title)}")
        header, *rows = [table.header, *table.rows] if table.header else table.rows
        print_table(header, rows, table.left_columns)
        if table.note:
            click.echo(table.note)


def select_names(only: Sequence[str], groups: Mapping[str, str], flag: str = "--only") -> list[str]:
    """Return the keys of `groups` that `only` selects by name or by group. It may contain commas."""
    words = {word.strip() for text in only for word in text.split(",")}
    if unknown := words - {*groups, *groups.values()}:
        known = ", ".join(dict.fromkeys([*groups.values(), *groups]))
        raise click.BadParameter(f"{min(unknown)!r} is not one of {known}", param_hint=flag)
    return [name for name, group in groups.items() if not words or words & {name, group}]
