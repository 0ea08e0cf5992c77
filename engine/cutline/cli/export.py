"""`cutline export`."""

import io
import sys
from typing import Any, Literal

import click

from cutline.cli.arguments import period_option, segment_option
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import escape_controls
from cutline.files import export_file
from cutline.formats.spec import WRITE_FORMATS
from cutline_base.tables import format_count


@click.command("export")
@click.argument("board")
@click.argument("file", required=False)
@click.option("-o", "--output", metavar="FILE", help="Write to this file, as the FILE argument does.")
@click.option(
    "--format",
    type=click.Choice(WRITE_FORMATS),
    help="Write this format. Default: the one that the file's suffix names.",
)
@click.option("--top-percent", type=float, metavar="P", help="Export only the best P percent, by rank.")
@click.option(
    "--ties",
    type=click.Choice(["include", "exclude"]),
    help="Include or exclude all players tied at the --top-percent boundary.",
)
@period_option
@segment_option
@with_target
def export_board(
    target: ConnectionTarget,
    board: str,
    file: str | None,
    output: str | None,
    format: str | None,
    top_percent: float | None,
    ties: Literal["include", "exclude"] | None,
    period: str | None,
    segment: tuple[str, str] | None,
) -> None:
    """Write every player in exact order to FILE, or as CSV to standard output."""
    if file and output:
        raise click.UsageError("give FILE or --output, not both")
    path = file or output or "-"
    if path == "-" and format == "parquet" and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal: give a FILE, or redirect the output")
    stream = _EscapingStdout() if sys.stdout.isatty() else sys.stdout.buffer
    count = export_file(
        target.open_board(board, period, segment),
        stream if path == "-" else path,
        format=format,
        top_percent=top_percent,
        ties=ties,
    )
    if path != "-":
        click.echo(f"Exported {format_count(count, 'player')} to {escape_controls(path)}", err=True)


class _EscapingStdout(io.BytesIO):
    """Standard output with the control characters of ids escaped."""

    def write(self, lines: Any) -> int:
        rows = ("\t".join(map(escape_controls, line.split("\t"))) for line in lines.decode().split("\n"))
        click.echo("\n".join(rows), nl=False)
        return len(lines)
