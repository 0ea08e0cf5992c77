"""Boards with many ties and edge-case values, and a dump of everything that a copy must preserve."""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta

from click.testing import CliRunner

import cutline
from cutline.cli import main
from cutline.client.backend import get_backend
from cutline.ops.read import record_scan

DAY = datetime(2025, 3, 3, 12, tzinfo=UTC)
IDS = [
    "007",
    "7",
    " padded ",
    "nul\0in",
    "back\\0slash\\",
    "O'Hara\n",
    "%s?",
    "é" * 100,
    "=1+1",
    "NULL",
    "total",
]
IDS += [str(uuid.UUID(int=2**127 + 10)), str(uuid.UUID(int=2**127 + 10)).upper()]
SCORES = [0.1 + 0.2, -1e-300, 2**52 + 1, -(2**52) - 1, 1234.567, 0]

#: For each variant, the name of the fixture that provides the URL, and the board's options.
BOARD_VARIANTS = {
    "defaults": ("default_url", {}),
    "sum-last": (
        "plain_url",
        {"keep": "sum", "ties": "last", "shards": 3, "segments": ["land", 'it\'s "x"']},
    ),
    "latest-shared-low": (
        "redis70_url",
        {"keep": "latest", "ties": "shared", "order": "low", "tiebreak": "high"},
    ),
    "cluster-random": (
        "cluster_url",
        {"ties": "random", "tiebreak": "low", "shards": 5, "segments": ["land"]},
    ),
}


def populate_board(db, name="arena", **options):
    """Create a board with one ban and the periods "all", 2025-03-03 (closed) and 2025-03-04."""
    board = db.create_board(name, exact=20, periods=["all", "daily"], **options)
    rng = random.Random(1)
    rows = [(rng.randrange(300), rng.randrange(8)) for _ in range(500)]
    rows += [(player, SCORES[index % len(SCORES)]) for index, player in enumerate(IDS)]
    board.submit_many(
        cutline.Entry(
            *row,
            DAY + timedelta(days=rng.randrange(2), microseconds=rng.randrange(50)),
            rng.choice([-1.5, 0, 2]) if board.options.tiebreak else None,
            segments={name: rng.choice([None, *IDS[:9]]) for name in board.options.segments},
        )
        for row in rows
    )
    second = {"tiebreak": 1} if board.options.tiebreak else {}
    board.submit("cheat", 7, at=DAY, **second)
    # This score's timestamp is outside its period.
    board.period("2025-03-04").set("late", 3, **second)
    board.period("all").remove(rows[0][0])
    board.period("2025-03-03").close()
    for player, _ in rows[:20] if board.options.segments else ():
        board.move(player, {"land": rng.choice([None, "moved"])})
    board.ban("cheat")
    return board


def dump_board(board):
    """Audit `board`, and return each period's export and top, the bans and the segment assignments."""
    report = board.audit()
    assert report.ok and report.complete, report
    periods = {
        info: (list(board.period(info.name).export()), board.period(info.name).top(board.options.exact))
        for info in board.periods()
        if info.players or info.closed
    }
    driver, _, handle = get_backend(board)
    assignments = {
        x.player: x.segments for x, _ in driver.stream(record_scan.stream_assignments(handle)) if x.segments
    }
    return periods, board.bans(), *[assignments] * bool(board.options.segments)


def make_cli_runner(url, prefix, **env):
    def run(*args, status=0, input=None):
        settings = {"CUTLINE_REDIS_URL": url, "CUTLINE_PREFIX": prefix, **env}
        result = CliRunner().invoke(main, list(map(str, args)), input, settings, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in args and not status else result

    return run
