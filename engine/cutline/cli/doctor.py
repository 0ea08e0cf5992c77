"""The command that checks the servers' settings."""

from contextlib import closing

import click

from cutline.cli.arguments import json_option
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import escape_controls, print_json
from cutline.client.backend import get_backend
from cutline.client.blocking.database import Database
from cutline.ops.maintenance.board_checks import diagnose_boards
from cutline.transport.diagnosis import diagnose_servers
from cutline.transport.settings import ConnectionSettings


@click.command("doctor")
@click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")
@json_option
@with_target
def diagnose_deployment(target: ConnectionTarget, strict: bool, as_json: bool) -> None:
    """Check eviction, persistence, modules, replicas and more. Exits with 1 if a check fails."""
    settings = ConnectionSettings(prefix=target.prefix, timeout=target.timeout, read_only=True)
    # Not `connect`, which rejects the unsuitable servers that most need a diagnosis.
    with closing(Database(target.resolve_url(), settings)) as db:
        driver, session = get_backend(db)
        findings = driver.run(diagnose_servers(session)) + driver.run(diagnose_boards(session))
    if as_json:
        print_json(findings)
    else:
        for server in dict.fromkeys(finding.server for finding in findings):
            click.echo(escape_controls(server or target.describe_server()))
            for finding in findings:
                if finding.server == server:
                    click.echo(f"  {finding.level:<8}{finding.check:<13}{escape_controls(finding.message)}")
    if any(finding.level == "fail" or (strict and finding.level == "warn") for finding in findings):
        raise SystemExit(1)
