"""Makes `format-N/imports.rdb`, with import records that every later version must honour.

    python tests/storage/make_import_fixtures.py N PATH_OF_REDIS_7.0

Run it with the release that writes format N. It also writes an archive of the board "complete".
"""

import io
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import cutline
from cutline.archive import archive
from cutline.files import import_file

ROWS = [(f"p{index % 700}", index % 7 + 1) for index in range(2000)]


def open_rows(start, stop):
    lines = (f"{player},{score},2025-03-03" for player, score in ROWS[start:stop])
    return io.BytesIO("\n".join(["player,score,at", *lines]).encode())


def interrupt_import(done, total):
    if done:
        raise KeyboardInterrupt


def fill_boards(db):
    options = {"keep": "sum", "exact": 5}
    import_file(db, "complete", open_rows(0, 20), options=options)
    import_file(
        db, "daily", open_rows(0, 20), options=options | {"periods": "daily"}, time="at", period="2025-03-03"
    )
    for row_count in (20, 200):
        import_file(db, "grown", open_rows(0, row_count), options=options)
    with suppress(KeyboardInterrupt):
        import_file(db, "interrupted", open_rows(0, 1500), options=options, progress=interrupt_import)


def main(format_number, server_binary):
    output_directory = Path(__file__).parent / f"format-{format_number}"
    with tempfile.TemporaryDirectory() as directory:
        socket = Path(directory, "socket")
        command = [server_binary, "--port", "0", "--unixsocket", socket, "--save", "3600 1"]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
            try:
                while not socket.exists():
                    time.sleep(0.05)
                with cutline.connect(f"unix://{socket}") as db:
                    fill_boards(db)
                    location = archive(db.board("complete"), directory).location
            finally:
                server.terminate()
        shutil.copytree(location, output_directory / "imports-archive")
        shutil.copy(Path(directory, "dump.rdb"), output_directory / "imports.rdb")


if __name__ == "__main__":
    main(*sys.argv[1:])
