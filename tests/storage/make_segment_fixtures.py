"""Makes `segments-0.2.0/`: boards with segments, and an archive, whose values have no assignment times.

    PYTHONPATH=tests python tests/storage/make_segment_fixtures.py

Run it with version 0.2.0. It fails if the directory exists.
"""

import shutil
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import redis

import cutline
from cutline.archive import archive
from support.servers import RedisServer, get_redis70_binary

OUTPUT_DIRECTORY = Path(__file__).parent / "segments-0.2.0"
BOARD_OPTIONS = {
    "years": {"periods": ["all", "yearly"], "shards": 2, "journal": True},
    "timeless": {"keep": "sum"},
}


def main():
    OUTPUT_DIRECTORY.mkdir()
    with RedisServer(binary=get_redis70_binary()) as server, cutline.connect(server.url) as db:
        for name, options in BOARD_OPTIONS.items():
            board = db.create_board(name, segments=["team", "league"], max_score=1000, **options)
            at = datetime(2022, 6, 1, tzinfo=UTC)
            board.submit_many(cutline.Entry(n, n + 1, at, segments={"team": f"t{n % 3}"}) for n in range(30))
            # Version 0.2.0 registers the value of a refused write.
            with suppress(cutline.InvalidInput):
                board.submit("eve", 5000, segments={"team": "refused"})
        with tempfile.TemporaryDirectory() as directory:
            shutil.copytree(archive(db.board("years"), directory).location, OUTPUT_DIRECTORY / "archive")
        with redis.Redis.from_url(server.url) as raw:
            raw.save()
        shutil.copy(server.data_directory / "dump.rdb", OUTPUT_DIRECTORY / "boards.rdb")


if __name__ == "__main__":
    main()
