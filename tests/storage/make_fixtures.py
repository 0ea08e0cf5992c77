"""Makes the stored boards in `format-N/`, which every later version must open whole.

    PYTHONPATH=tests python tests/storage/make_fixtures.py N

Run it with the release that writes format N. It never replaces a file. The snapshots are written by Redis
7.0, whose files every later Redis and Valkey read. Their expected contents come from the model.
"""

import json
import math
import random
import shutil
import sys
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import cutline
from support.model import BoardModel
from support.servers import FaultProxy, RedisServer, get_redis70_binary

START = datetime(2024, 12, 30, 12, tzinfo=UTC)
BOARDS = {
    "plain": {
        "best": {"exact": 10, "badges": [1, 10, 50]},
        "laps": {"order": "low", "keep": "latest", "ties": "last", "tiebreak": "high", "exact": 10},
        "sharded": {"keep": "sum", "ties": "shared", "exact": 10, "shards": 3, "journal": True},
        "days": {"keep": "sum", "ties": "random", "exact": 5, "periods": ["all", "daily"]},
        "untracked": {"track": False, "exact": 10},
        "teams": {"exact": 5, "periods": ["all", "daily"], "segments": ["team"], "segment_exact": 3},
    },
    "modules": {"sketched": {"keep": "sum", "exact": 10}},
    # Two are interrupted during the task after which they are named. The last has bands of many scores.
    "busy": {"refill": {"exact": 400}, "repairing": {"exact": 10}, "wide": {"track": False, "exact": 10}},
}


def make_players(rng, player_count):
    """Return ids that cover each of the stored encodings."""
    id_formats = (str, "player_{}".format, lambda _: str(uuid.UUID(int=rng.getrandbits(128))))
    special_ids = ["007", "7", "名前", "x" * 200, str(uuid.UUID(int=rng.getrandbits(128))).upper()]
    special_ids += ["eu:ada", "player_123456", str(2**64 - 1), f"user:{uuid.UUID(int=rng.getrandbits(128))}"]
    special_ids += [f"0x{rng.getrandbits(64):016x}", f"{rng.getrandbits(64):016X}"]
    return special_ids + [id_formats[n % 3](1000 + n) for n in range(player_count - len(special_ids))]


def get_segment_values(player):
    return {"team": f"t{len(player) % 3}"}


def populate_board(board, options, rng):
    """Write to the board, and return each period's players in order."""
    is_tracked, has_periods = options.get("track", True), "periods" in options
    players = make_players(rng, 60 if has_periods else 200)
    models = {}
    for number, player in enumerate(players + (rng.sample(players, 50) if is_tracked else [])):
        score = rng.choice([0, rng.randint(-50, 500), rng.randint(1, 4000) / 8, 10**12 + number])
        tiebreak = rng.randint(0, 3) if "tiebreak" in options else None
        at = START + timedelta(minutes=10 * number) if has_periods else None
        segments = get_segment_values(player) if "segments" in options else None
        board.submit(player, score, at=at, tiebreak=tiebreak, segments=segments)
        for period in ["all", *([at.date().isoformat()] if at else [])]:
            models.setdefault(period, BoardModel(**options)).submit(player, score, tiebreak)
    if is_tracked and not has_periods:
        board.remove(players[-1])
        board.ban(players[-2])
        for player in players[-2:]:
            models["all"].remove(player)
    periods = {
        period: [
            [name, model.players[name].score, model.players[name].tiebreak]
            for name in model.get_sorted_players()
        ]
        for period, model in models.items()
    }
    return {
        "options": options,
        "periods": periods,
        "banned": players[-2:-1] if is_tracked and not has_periods else [],
    }


def interrupt_task(server, name, options):
    """Drop the connection after an increasing number of scripts, until the period's state shows the task."""
    for script_count in range(12):
        with FaultProxy(server.url) as proxy, cutline.connect(proxy.url, timeout=1) as db:
            board, size = db.create_board(name, **options | {"exact": 10}), 8000 if name == "wide" else 3000
            scores = {str(n): n * 7919 % 100_003 / 4 + 10**6 for n in range(size)}
            board.submit_many(scores)
            if name == "refill":
                board.configure(**options)
            proxy.drop_requests(math.inf, skip=script_count)
            with suppress(cutline.CutlineError):
                board.audit(repair=True) if name == "repairing" else board.promote()
        with cutline.connect(server.url) as db:
            states = [
                server.client.execute_command("GET", key, NEVER_DECODE=True)
                for key in server.client.keys("*:state")
            ]
            if name == "wide" or sum(name.encode() in state for state in states):
                rows = [[player, score, None] for player, score in scores.items()]
                return {
                    "options": options,
                    "periods": {"all": sorted(rows, key=lambda row: -row[1])},
                    "banned": [],
                }
            db.drop_board(name)
    raise AssertionError(f"never stopped in the task {name}")


def main():
    output_directory = Path(__file__).parent / f"format-{sys.argv[1]}"
    output_directory.mkdir(exist_ok=True)
    for kind, boards in BOARDS.items():
        if (output_directory / f"{kind}.rdb").exists():
            continue
        rng = random.Random(kind)
        with RedisServer(binary=get_redis70_binary(), modules=kind == "modules") as server:
            with cutline.connect(server.url) as db:
                expected_boards = {
                    name: interrupt_task(server, name, options)
                    if kind == "busy"
                    else populate_board(db.create_board(name, **options), options, rng)
                    for name, options in boards.items()
                }
                db.set_profile("007", {"name": "Bond"})
            server.client.save()
            shutil.copy(server.data_directory / "dump.rdb", output_directory / f"{kind}.rdb")
        (output_directory / f"{kind}.json").write_text(
            json.dumps(expected_boards, separators=(",", ":")) + "\n"
        )


if __name__ == "__main__":
    main()
