"""The options that select the Redis that a command uses."""

import atexit
import gc
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Unpack
from urllib.parse import urlsplit

import click

import cutline
from cutline.transport.settings import ConnectOptions

# The garbage collection at exit visits every imported object, which takes a tenth of a short command.
atexit.register(gc.freeze)

prefix_option = click.option(
    "--prefix", default="cutline", envvar="CUTLINE_PREFIX", help="Start every Redis key with this prefix."
)
timeout_option = click.option(
    "--timeout",
    default=10.0,
    envvar="CUTLINE_TIMEOUT",
    metavar="SECONDS",
    help="Fail a call that takes longer than this.",
)


@dataclass(frozen=True)
class ConnectionTarget:
    redis: str | None
    prefix: str
    timeout: float
    region: str | None = None

    def resolve_url(self) -> str:
        """Return the Redis URL. Without --redis, this starts the embedded server."""
        if self.redis:
            return self.redis
        from cutline import server

        return server.ensure()

    def describe_server(self) -> str:
        """Return a description of the server, without credentials."""
        if not self.redis:
            from cutline.server.paths import resolve_data_dir

            return f"the embedded server in {resolve_data_dir(None)}"
        parts = urlsplit(self.redis)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def connect(self, *, writes: bool = False, **options: Unpack[ConnectOptions]) -> cutline.Database:
        """Connect until the command ends. With `writes`, print the target server to standard error."""
        given: ConnectOptions = {
            "prefix": self.prefix,
            "timeout": self.timeout,
            "region": self.region,
            **options,
        }
        db = cutline.connect(self.resolve_url(), **given)
        if writes:
            click.echo(f"Writing to {self.describe_server()}", err=True)
        return click.get_current_context().with_resource(db)

    def open_board(
        self,
        name: str,
        period: str | None = None,
        segment: tuple[str, str] | None = None,
        *,
        writes: bool = False,
    ) -> cutline.Board:
        board = self.connect(writes=writes).board(name)
        board = board if segment is None else board.segment(*segment)
        return select_period(board, period)


def select_period(board: cutline.Board, period: str | None) -> cutline.Board:
    """Return the view that --period and --ago select."""
    ago = click.get_current_context().meta.get("ago", 0)
    if period is None and ago:
        raise click.UsageError("--ago needs --period, such as weekly")
    return board if period is None else board.period(period, ago)


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Add --redis, --prefix, --timeout and --region, which the command receives as its first argument."""

    @click.option(
        "--redis",
        metavar="URL",
        envvar="CUTLINE_REDIS_URL",
        help="Connect to this Redis. Default: the embedded server.",
    )
    @prefix_option
    @timeout_option
    @click.option(
        "--region", envvar="CUTLINE_REGION", metavar="NAME", help="Name the region that this Redis is in."
    )
    @wraps(command)
    def run_command(
        redis: str | None, prefix: str, timeout: float, region: str | None, **arguments: Any
    ) -> None:
        command(ConnectionTarget(redis, prefix, timeout, region), **arguments)

    return run_command
