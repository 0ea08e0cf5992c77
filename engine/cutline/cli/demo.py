"""The `demo` command."""

import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import click

import cutline
from cutline.cli.connection import ConnectionTarget

if TYPE_CHECKING:
    from cutline.demo.population import Population
    from cutline.demo.scenario import ProgressFactory

_DEFAULT_PLAYERS = 1_000_000
_SERVED_PLAYERS = 200_000
#: The true answers and the rows to send are held in memory, at about 300 bytes a player.
_MAX_PLAYERS = 20_000_000


class _DeferredInterrupt:
    """Defers SIGINT, SIGTERM and SIGHUP until `raise_if_requested`, so that no write follows the cleanup."""

    def __init__(self) -> None:
        self._requested = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._handle_signal)

    def _handle_signal(self, *_: object) -> None:
        self._requested = True

    def raise_if_requested(self) -> None:
        if self._requested:
            raise KeyboardInterrupt


@click.command("demo")
@click.option(
    "--players",
    type=click.IntRange(1, _MAX_PLAYERS),
    help=f"Rank this many players. Default: {_DEFAULT_PLAYERS:,}, or {_SERVED_PLAYERS:,} with --serve.",
)
@click.option("--seed", type=click.IntRange(0), default=1, help="The same seed gives the same scores.")
@click.option("--serve", is_flag=True, help="Serve the dashboard and keep submitting scores, until Ctrl-C.")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="With --serve, listen on this port. Default: any free port."
)
@click.option(
    "--redis", metavar="URL", envvar="CUTLINE_REDIS_URL", help="Use this Redis. Default: a temporary server."
)
def run_demo(players: int | None, seed: int, serve: bool, port: int | None, redis: str | None) -> None:
    """Rank a million synthetic players, and check the answers against a full sort.

    It leaves nothing behind. On your own Redis it writes under a random prefix, and removes those keys.
    """
    from cutline.demo import scenario, service, traffic
    from cutline.demo.population import Population
    from cutline.server import scratch

    if port is not None and not serve:
        raise click.UsageError("--port needs --serve")
    if port:
        service.find_free_port(port)
    stop = _DeferredInterrupt()
    population = Population(players or (_SERVED_PLAYERS if serve else _DEFAULT_PLAYERS), seed)
    prefix = f"cutline-demo-{secrets.token_hex(6)}"
    with ExitStack() as stack:
        url = redis or stack.enter_context(scratch())
        db = stack.enter_context(cutline.connect(url, prefix=prefix))
        destination = (
            f"{ConnectionTarget(redis, prefix, 0).describe_server()} under {prefix}:"
            if redis
            else "a throwaway server"
        )
        click.echo(f"Writing to {destination}", err=True)
        board = db.create_board(scenario.BOARD, keep="sum", periods=traffic.PERIODS if serve else "all")
        if redis:
            stack.callback(db.drop_board, board.name)
        if serve:
            with suppress(KeyboardInterrupt):
                _serve_dashboard(board, population, url, prefix, port or 0, stop)
        else:
            _run_and_report(db, board, population, stop)


def _run_and_report(
    db: cutline.Database, board: cutline.Board, population: "Population", stop: _DeferredInterrupt
) -> None:
    from cutline.cli import demo_report
    from cutline.demo import scenario

    with _show_progress(stop) as start_stage:
        result = scenario.run_demo(db, board, population, start_stage)
    demo_report.print_demo_result(result)
    if not all(answer.is_within_bounds for answer in (*result.leaders, *result.examples, *result.checked)):
        raise click.ClickException("the board and the full sort disagree")
    click.echo("\nTo watch a board move: cutline demo --serve")


def _serve_dashboard(
    board: cutline.Board, population: "Population", url: str, prefix: str, port: int, stop: _DeferredInterrupt
) -> None:
    from cutline.demo.service import run_cutline_service
    from cutline.demo.traffic import TICK_S, DemoTraffic

    traffic = DemoTraffic(board, population)
    with _show_progress(stop) as start_stage:
        traffic.populate(datetime.now(UTC), start_stage)
    with run_cutline_service(url, prefix, port=port) as service:
        click.echo(
            f"Open {service.url}/?player={traffic.pick_example_player()} to watch. Ctrl-C stops the demo."
        )
        while service.process.poll() is None:
            stop.raise_if_requested()
            traffic.play_tick()
            time.sleep(TICK_S)
        raise click.ClickException("cutline serve stopped")


@contextmanager
def _show_progress(stop: _DeferredInterrupt) -> Iterator["ProgressFactory"]:
    """Show a progress bar for each stage: redrawn on a terminal, and appended to in a log."""
    with ExitStack() as open_bar:

        def start_stage(description: str, rows: int) -> Callable[[int], None]:
            open_bar.close()
            label = f"{description:21}"
            live = click.progressbar(length=rows, label=label, file=sys.stderr)
            bar = open_bar.enter_context(live) if sys.stderr.isatty() else _LogProgressBar(label, rows)

            def advance(done: int) -> None:
                stop.raise_if_requested()
                bar.update(done)

            return advance

        yield start_stage


class _LogProgressBar:
    _WIDTH = 36

    def __init__(self, label: str, rows: int) -> None:
        self._rows, self._done = rows, 0
        self._write = partial(click.echo, err=True, nl=False)
        self._write(f"{label}[")

    def update(self, rows: int) -> None:
        drawn = self._WIDTH * self._done // self._rows
        self._done += rows
        self._write("#" * (self._WIDTH * self._done // self._rows - drawn))
        if self._done == self._rows:
            self._write("] 100%\n")
