"""`cutline serve`."""

import os
import re

import click

from cutline.cli.arguments import FiniteFloatRange
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.errors import Unavailable
from cutline.http.settings import ServiceSettings, WriteRate
from cutline.transport.settings import MAX_GATHER_MS, ConnectionSettings


def _parse_write_rate(text: str) -> WriteRate:
    parts = re.fullmatch(r"([1-9][0-9]{0,8})(?:/([1-9][0-9]{0,6}))?", text)
    if parts is None:
        raise ValueError(f"{text!r} is not WRITES or WRITES/SECONDS, such as 5 or 30/60")
    return WriteRate(int(parts[1]), int(parts[2] or 1))


def _find_missing_key(write_key: str | None, read_key: str | None, public: bool) -> str | None:
    if write_key is None:
        return "a write key: set CUTLINE_WRITE_KEY"
    if read_key is None and not public:
        return "a read key: set CUTLINE_READ_KEY, or pass --public to let anyone read the boards"
    return None


# An API caller needs a shorter timeout than a person at a terminal.
@click.command("serve", context_settings={"default_map": {"timeout": ServiceSettings.timeout_s}})
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Listen on this address. Any address but loopback needs keys.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="Listen on this port. 0 picks a free one.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="Run this many worker processes.",
)
@click.option(
    "--write-rate",
    type=_parse_write_rate,
    metavar="N[/SECONDS]",
    help="Allow at most N writes for one player in SECONDS.",
)
@click.option(
    "--max-age",
    type=FiniteFloatRange(0, 86_400),
    metavar="SECONDS",
    help="Allow cached results up to this age.",
)
@click.option(
    "--gather-ms",
    type=FiniteFloatRange(0, MAX_GATHER_MS),
    default=0.0,
    help="Delay calls by up to this many milliseconds, to batch them.",
)
@click.option("--public", is_flag=True, envvar="CUTLINE_PUBLIC", help="Let anyone read the boards.")
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="Accept this Host, besides localhost, in requests without a key.",
)
@click.option(
    "--allow-origin", multiple=True, metavar="URL", help="Allow this origin, or * for any, to read with CORS."
)
@with_target
def serve_http(
    target: ConnectionTarget,
    host: str,
    port: int,
    workers: int,
    write_rate: WriteRate | None,
    max_age: float | None,
    gather_ms: float,
    public: bool,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
) -> None:
    """Serve the HTTP API and the dashboard, with the promoter in the background.

    Keys come from CUTLINE_ADMIN_KEY, CUTLINE_WRITE_KEY and CUTLINE_READ_KEY, and are sent as
    `Authorization: Bearer KEY`. CUTLINE_TOKEN_SECRET checks players' tokens. With no admin key and no
    write key, an admin key is generated and printed.
    """
    from cutline.http import runner

    # Before any worker starts, since this limit depends on the timeout.
    ConnectionSettings(timeout=target.timeout, gather_ms=gather_ms)
    # Keys have no flags, because other users of the machine can read a command line.
    names = "ADMIN_KEY", "WRITE_KEY", "READ_KEY", "TOKEN_SECRET"
    admin_key, write_key, read_key, token_secret = (
        os.environ.get(f"CUTLINE_{name}") or None for name in names
    )
    address, port = runner.resolve_listen_address(
        host, port, _find_missing_key(write_key, read_key or token_secret, public)
    )
    settings = ServiceSettings(
        url=target.resolve_url(),
        prefix=target.prefix,
        region=target.region,
        timeout_s=target.timeout,
        admin_key=admin_key,
        token_secret=token_secret,
        write_key=write_key,
        read_key=read_key,
        public=public,
        allowed_hosts=allow_host,
        allowed_origins=allow_origin,
        write_rate=write_rate,
        max_age=max_age,
        gather_ms=gather_ms,
        workers=workers,
        embedded=not target.redis,
    )
    try:
        target.connect().close()
    except Unavailable as error:
        click.echo(f"Answering 503 until Redis is up: {error}", err=True)
    url_host = f"[{address}]" if ":" in address else address
    click.echo(f"Serving http://{url_host}:{port} from {target.describe_server()}", err=True)
    if notice := settings.format_generated_key_notice():
        click.echo(notice, err=True)
    runner.run_server(settings, address, port, workers)
