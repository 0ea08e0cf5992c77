"""The option that selects the executable of a throwaway server."""

from pathlib import Path

import click

from cutline.server.binary import SERVER_BINARY_VARIABLE


def _reject_with_redis_url(context: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
    if path and context.params.get("redis"):
        raise click.BadParameter("it selects the throwaway server, so it cannot be combined with --redis")
    return path


#: `scratch` reads the environment variable. Commands mark --redis as eager, so that it is parsed first.
server_binary_option = click.option(
    "--server-binary",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    callback=_reject_with_redis_url,
    help=f"The executable of the throwaway server. Default: ${SERVER_BINARY_VARIABLE}.",
)
