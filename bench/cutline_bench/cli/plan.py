"""The command that sizes a deployment. It needs no server."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from cutline.cli.arguments import FiniteFloatRange
from cutline.cli.output import print_json
from cutline.model.options import MAX_SHARDS
from cutline.model.regions import MAX_REGIONS
from cutline.transport.settings import MAX_GATHER_MS
from cutline_bench.cli.options import dimensions_option, print_tables, workload_options
from cutline_bench.planning.costs import read_calibration
from cutline_bench.planning.load import Requirements
from cutline_bench.planning.memory import LATEST_VERSION, ServerProfile
from cutline_bench.planning.sizing import make_plan
from cutline_bench.report.plan import build_plan_tables
from cutline_bench.workload import Workload

_RATE_TYPE = FiniteFloatRange(0, 1e10)
_SHARE_TYPE = FiniteFloatRange(0.001, 1)
_PERIODS_TYPE = click.IntRange(1, 100_000)


@click.command()
@workload_options(None, without=["keep", "shards", "age_days", "seed"])
@dimensions_option()
@click.option(
    "--writes",
    "writes_per_s",
    type=_RATE_TYPE,
    default=Requirements.writes_per_s,
    help="Peak writes per second.",
)
@click.option(
    "--reads",
    "reads_per_s",
    type=_RATE_TYPE,
    default=Requirements.reads_per_s,
    help="Standings per second, including those that submit returns.",
)
@click.option("--max-age", is_flag=True, help="Answers may be a second old, in both designs.")
@click.option("--lone", is_flag=True, help="Calls are not batched, as with the blocking client.")
@click.option(
    "--round-trip-ms",
    type=FiniteFloatRange(0, 1000),
    default=Requirements.round_trip_ms,
    help="The round-trip time from a client to Redis.",
)
@click.option(
    "--gather-ms",
    type=FiniteFloatRange(0, MAX_GATHER_MS),
    default=Requirements.gather_ms,
    help="The maximum time that a call waits to be batched with others.",
)
@click.option(
    "--clients", type=click.IntRange(1), help="Processes that call Redis. Default: as many as needed."
)
@click.option(
    "--periods",
    type=_PERIODS_TYPE,
    default=Requirements.periods,
    help="Periods kept, the all-time one included.",
)
@click.option(
    "--active",
    type=_SHARE_TYPE,
    default=Requirements.active,
    help="The share of players in each other period.",
)
@click.option(
    "--periods-a-write",
    type=_PERIODS_TYPE,
    default=Requirements.periods_a_write,
    help="The number of periods that each write updates.",
)
@click.option(
    "--replicas",
    type=click.IntRange(0, 100),
    default=Requirements.replicas,
    help="The minimum number of replicas per primary.",
)
@click.option(
    "--regions",
    type=click.IntRange(1, MAX_REGIONS),
    default=Requirements.regions,
    help="Regions, each with a full copy and with these rates from its own clients.",
)
@click.option("--replica-reads/--no-replica-reads", default=True, help="Whether replicas serve reads.")
@click.option(
    "--shards",
    "given_shards",
    type=click.IntRange(1, MAX_SHARDS),
    help="Price this number of shards, regardless of the load.",
)
@click.option("--primaries", type=click.IntRange(1), help="Primaries for --shards. Default: one per shard.")
@click.option(
    "--node-cores",
    type=click.IntRange(1, 1024),
    default=Requirements.node_cores,
    help="Cores per node, each running one Redis.",
)
@click.option(
    "--node-gb",
    type=FiniteFloatRange(0.01, 1e5),
    default=Requirements.node_gb,
    help="A node's memory, in 10^9 bytes.",
)
@click.option(
    "--node-price",
    type=FiniteFloatRange(0, 1e12),
    help="The price of a node, in any currency and period. The cost uses the same unit.",
)
@click.option(
    "--fill", type=_SHARE_TYPE, default=Requirements.fill, help="The share of a node's memory and CPU to use."
)
@click.option(
    "--calibration",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The JSON of `run`, `memory` or `scale`.",
)
@click.option("--server-version", metavar="X.Y", help=f"The Redis to model. Default: {LATEST_VERSION}.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")
def plan(
    workload: Workload, calibration: Path | None, server_version: str | None, as_json: bool, **given: Any
) -> None:
    """Work out memory, shards, nodes and cost, beside the same for plain sorted sets."""
    workload = replace(workload, dimensions=given.pop("dimensions"))
    requirements = Requirements(shards=given.pop("given_shards"), **given)
    if (requirements.primaries or 0) > (requirements.shards or 0):
        raise click.BadParameter("it needs at least as many --shards", param_hint="--primaries")
    if requirements.periods_a_write > requirements.periods:
        raise click.BadParameter("a write cannot update more than --periods", param_hint="--periods-a-write")
    if server_version and calibration:
        raise click.BadParameter("--calibration already names its server", param_hint="--server-version")
    if server_version and not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){1,2}", server_version):
        raise click.BadParameter(
            f"expected a version such as 8.8, not {server_version!r}", param_hint="--server-version"
        )
    report = read_calibration(calibration) if calibration else None
    result = make_plan(workload, requirements, report, ServerProfile(server_version or LATEST_VERSION))
    return print_json(result) if as_json else print_tables(build_plan_tables(result))
