"""The sources (boards or saved snapshots) and options that `stats` and `compare` share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import click

import cutline
from cutline.cli.arguments import parse_segment
from cutline.cli.connection import ConnectionTarget
from cutline.cli.output import escape_controls, print_table

if TYPE_CHECKING:
    from cutline_sketches import Snapshot
    from cutline_sketches.display import TableSection

SNAPSHOT_SUFFIX = ".snap"


def parse_quantiles(text: str) -> list[float]:
    return [float(item) for item in text.split(",")]


def make_suffix_parser(*suffixes: str) -> Callable[[str], str]:
    # Click derives the metavar FILE from this function's name.
    def file(text: str) -> str:
        if not text.lower().endswith(suffixes):
            raise ValueError(f"the name must end in {' or '.join(suffixes)}")
        return text

    return file


sources_argument = click.argument("sources", nargs=-1, metavar="SOURCE...")
board_option = click.option(
    "--board", "boards", multiple=True, help="Use this board, even if its name ends in .snap."
)
segments_option = click.option(
    "--segment",
    "segments",
    type=parse_segment,
    multiple=True,
    metavar="DIMENSION=VALUE",
    help="Use this segment of each board, such as country=DE. Repeat it for several.",
)
quantiles_option = click.option(
    "--quantiles", type=parse_quantiles, metavar="LIST", help="Show these quantiles, such as 0.5,0.9,0.99."
)
plot_option = click.option(
    "--plot", type=make_suffix_parser(".png", ".svg"), help="Draw a .png or .svg file."
)
title_option = click.option("--title", help="Give the plot this title.")


@dataclass
class SourceLoader:
    """Connects only if a source is a board, so that saved snapshots need no Redis."""

    target: ConnectionTarget

    @cached_property
    def _db(self) -> cutline.Database:
        return self.target.connect()

    def load(
        self, sources: Sequence[str], boards: Sequence[str], segments: Sequence[tuple[str, str]]
    ) -> "list[Snapshot | cutline.Board]":
        """Return the snapshots and boards. With `segments`, each board is replaced by those segments."""
        from cutline_sketches import Snapshot

        if not sources and not boards:
            raise click.UsageError(f"Name a board, or a {SNAPSHOT_SUFFIX} file.")
        opened = [
            Snapshot.load(name) if name.lower().endswith(SNAPSHOT_SUFFIX) else self._db.board(name)
            for name in sources
        ] + [self._db.board(name) for name in boards]
        if segments and not any(isinstance(source, cutline.Board) for source in opened):
            raise click.UsageError("A saved snapshot has no segments to choose from.")
        parts: list[Snapshot | cutline.Board] = []
        for source in opened:
            if isinstance(source, cutline.Board) and segments:
                parts += [source.segment(*segment) for segment in dict.fromkeys(segments)]
            else:
                parts.append(source)
        return parts


def filter_boards(
    opened: "Iterable[Snapshot | cutline.Board]", periods_requested: bool
) -> list[cutline.Board]:
    boards = [source for source in opened if isinstance(source, cutline.Board)]
    if periods_requested and not boards:
        raise click.UsageError("A saved snapshot has no periods to choose from.")
    return boards


def print_sections(sections: "Iterable[TableSection]") -> None:
    from cutline_sketches.display import BAR_COLUMN

    for index, (title, rows) in enumerate(sections):
        click.echo("\n" * bool(index) + "\n".join(map(escape_controls, title.split("\n"))))
        if rows:
            left = [column for column, name in enumerate(rows[0]) if name in ("", "badge", BAR_COLUMN)]
            print_table(list(rows[0]), [list(row.values()) for row in rows], left)
