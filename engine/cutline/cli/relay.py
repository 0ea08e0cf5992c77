"""The command that replicates changes between regions."""

import click

from cutline.cli.connection import prefix_option, timeout_option
from cutline.cli.output import escape_controls
from cutline.cli.signals import create_stop_event
from cutline.regions import Relay
from cutline_base.tables import format_count


def parse_region_url(text: str) -> tuple[str, str]:
    name, equals, url = text.partition("=")
    if not equals or ":" in name:
        # Not `ValueError`, whose message would repeat the URL with its password.
        raise click.UsageError("a region is given as NAME=URL, such as east=redis://east.example:6379")
    return name, url


@click.command("relay")
@click.argument("boards", nargs=-1)
@click.option(
    "--region",
    "regions",
    multiple=True,
    required=True,
    envvar="CUTLINE_REGIONS",
    metavar="NAME=URL",
    help="Give a region's name and Redis URL. Repeat it for each region.",
)
@click.option("--once", is_flag=True, help="Stop when the backlog is empty.")
@click.option("--seed", metavar="REGION", help="Recreate this region's replica of the boards, and stop.")
@click.option("--from", "source", metavar="REGION", help="Seed from this region.")
@click.option("--retire", metavar="REGION", help="Remove this region from the boards, and stop.")
@click.option("--discard", is_flag=True, help="Seed or retire even if writes or journal entries are lost.")
@click.option(
    "--wait-replicas", default=0, metavar="N", help="Relay only changes that this many replicas have."
)
@click.option("--wait-aof", is_flag=True, help="Relay only changes that are synced to the append-only file.")
@prefix_option
@timeout_option
def run_relay(
    boards: tuple[str, ...],
    regions: tuple[str, ...],
    once: bool,
    seed: str | None,
    source: str | None,
    retire: str | None,
    discard: bool,
    wait_replicas: int,
    wait_aof: bool,
    prefix: str,
    timeout: float,
) -> None:
    """Replicate the changes of these boards, or of all, between regions until stopped."""
    urls = dict(map(parse_region_url, regions))
    if len(urls) < len(regions):
        raise click.UsageError("--region names one region twice")
    if bool(seed) != bool(source) or (seed and retire) or (discard and not (seed or retire)):
        raise click.UsageError("--seed and --from go together, and --discard goes with --seed or --retire")
    if (seed or retire) and not boards:
        raise click.UsageError("Name the boards to seed or to retire the region from.")
    with Relay(urls, prefix=prefix, timeout=timeout, wait_replicas=wait_replicas, wait_aof=wait_aof) as relay:
        for board in boards if seed or retire else ():
            if seed and source:
                action_text, others = f"Seeded {seed} with", relay.seed(board, seed, source, discard=discard)
            else:
                action_text = f"Retired {retire} from"
                others = relay.retire(board, str(retire), discard=discard)
            click.echo(
                f"{action_text} {escape_controls(board)}"
                + f". Now seed these too: {', '.join(others)}" * bool(others)
            )
        if once:
            click.echo(f"Carried {format_count(relay.catch_up(boards), 'change')}")
        elif not (seed or retire):
            stop = create_stop_event()
            click.echo(f"Relaying between {', '.join(urls)}", err=True)
            relay.run(
                stop, boards, lambda error: click.echo(f"Will try again: {escape_controls(error)}", err=True)
            )
