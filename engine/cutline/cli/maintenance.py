"""The commands that inspect, audit and maintain boards."""

import click
from msgspec.structs import astuple

from cutline.cli.arguments import interval_option, json_option, period_option, segment_option
from cutline.cli.connection import ConnectionTarget, select_period, with_target
from cutline.cli.output import (
    escape_controls,
    format_percent,
    format_score,
    format_utc_time,
    print_json,
    print_table,
)
from cutline.cli.signals import create_stop_event
from cutline.client.backend import get_backend
from cutline.client.blocking.database import Board, Database
from cutline.errors import CutlineError
from cutline.model.health import ShardInfo
from cutline.model.results import Audit
from cutline.ops.maintenance.scheduler import MaintenanceScheduler
from cutline_base.tables import format_count


@click.command("info")
@click.argument("board")
@period_option
@segment_option
@json_option
@with_target
def show_info(
    target: ConnectionTarget, board: str, period: str | None, segment: tuple[str, str] | None, as_json: bool
) -> None:
    """Show a board's size, cutoff and pending maintenance, shard by shard."""
    view = target.open_board(board, period, segment)
    info = view.info()
    if as_json:
        return print_json(info)
    click.echo(
        f"{board}, period {info.period}{', closed' * info.closed}: {format_count(info.players, 'player')}"
    )
    if info.ends:
        click.echo(f"It runs from {format_utc_time(info.starts)} to {format_utc_time(info.ends)}")
    click.echo(f"sketches: {', '.join(info.sketches)}")
    if info.cut_score is not None:
        click.echo(f"the exact tier and its reserve reach a score of {format_score(view, info.cut_score)}")
        click.echo(f"bounds span at most {format_percent(info.bounds_width_percent)} of the players")
    for other in info.regions:
        click.echo(f"region {other.name} {other.describe_status()}")
    rows = [
        [index, *("-" if cell is None else cell for cell in astuple(shard))]
        for index, shard in enumerate(info.shards)
    ]
    return print_table(["shard", *ShardInfo.__struct_fields__], rows)


@click.command("audit")
@click.argument("board")
@click.option("--repair", is_flag=True, help="First rebuild the tier and the sketches from the records.")
@click.option("--zset", metavar="KEY", help="Also compare every score with this sorted set.")
@click.option("--compare", multiple=True, metavar="NAME=URL", help="Also compare with this other region.")
@period_option
@json_option
@with_target
def audit_board(
    target: ConnectionTarget,
    board: str,
    repair: bool,
    zset: str | None,
    compare: tuple[str, ...],
    period: str | None,
    as_json: bool,
) -> None:
    """Recount a board from its records. Exits with 1 if anything is wrong."""
    if compare and (repair or zset):
        raise click.UsageError("--compare does not go with --repair or --zset")
    if compare:
        report = _audit_regions(target, board, period, compare)
    else:
        report = target.open_board(board, period, writes=repair).audit(repair=repair, zset=zset)
    if as_json:
        print_json(report)
    else:
        for problem in report.problems:
            click.echo(escape_controls(problem))
        click.echo(f"{'ok' if report.ok else 'FAILED'}: {format_count(report.players, 'player')}")
        if compare and not report.complete:
            click.echo("Changes were in flight, so the players that they concern were not compared.")
        elif not report.complete:
            click.echo("Writes overlapped the audit, so each record was checked but the totals were not.")
    if not report.ok:
        raise SystemExit(1)


def _audit_regions(
    target: ConnectionTarget, board: str, period: str | None, other_regions: tuple[str, ...]
) -> Audit:
    from cutline.cli.relay import parse_region_url
    from cutline.regions import Relay

    urls, db = dict(map(parse_region_url, other_regions)), target.connect()
    view = select_period(db.board(board), period)
    if not (region := view.info().region):
        raise click.UsageError(f"--compare needs a board with regions, and {board!r} has none")
    if region in urls:
        raise click.UsageError(f"--compare takes the other regions, and --redis is that of {region!r}")
    with Relay({region: db, **urls}, prefix=target.prefix, timeout=target.timeout) as relay:
        return relay.audit(board, period and view.period_name)


@click.command("promoter")
@click.argument("boards", nargs=-1)
@click.option("--once", is_flag=True, help="Stop when no maintenance is pending.")
@interval_option(1.0)
@with_target
def run_promoter(target: ConnectionTarget, boards: tuple[str, ...], once: bool, interval: float) -> None:
    """Trim and refill the exact tiers of these boards, or of all, and keep their bounds narrow."""
    db = target.connect(writes=True)
    subjects: list[Board | Database] = [db.board(name) for name in boards] or [db]

    if once:
        steps, failures = 0, []
        for subject in subjects:
            try:
                steps += subject.promote()
            except CutlineError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return click.echo(f"{format_count(steps, 'step')}")
    driver, session = get_backend(db)
    scheduler = MaintenanceScheduler(session, interval, boards)
    stop = create_stop_event()
    while not stop.is_set():
        failures, sleep_s = driver.run(scheduler.run_tick())
        for failure in failures:
            click.echo(f"Will try again: {escape_controls(str(failure))}", err=True)
        stop.wait(sleep_s)
    return None
