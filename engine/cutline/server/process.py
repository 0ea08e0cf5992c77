"""Launches `redis-server` in a directory, and sends it simple commands without a Redis client."""

import os
import re
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cutline.errors import Unavailable, UnsuitableServer
from cutline.server.paths import SOCKET_NAME, get_socket_path

if TYPE_CHECKING:
    import subprocess

#: Lines of `redis.conf`. A tuple gives a directive several arguments.
RedisConfig = Mapping[str, str | int | Path | tuple[str | int | Path, ...]]

LOG_NAME = "redis.log"
STARTUP_TIMEOUT_S = 60.0
POLL_INTERVAL_S = 0.005
# Paths are relative to the server's directory, so its own path may be of any length and hold any character.
BASE_CONFIG: RedisConfig = {
    "port": 0,
    "unixsocket": SOCKET_NAME,
    "unixsocketperm": 700,
    "logfile": LOG_NAME,
    "maxmemory-policy": "noeviction",
}
_MISSING_MODULE_PATTERN = re.compile(r"Unknown command '(TDIGEST|CMS)\.|no matching module", re.IGNORECASE)


def launch_server(
    binary: Path, data_directory: Path, settings: RedisConfig, pass_fds: Sequence[int] = ()
) -> "subprocess.Popen[bytes]":
    """Start a server in its own session, so that the terminal's Ctrl-C does not reach it."""
    import subprocess

    lines = []
    for name, value in {**BASE_CONFIG, **settings}.items():
        lines.append(
            " ".join([name, *map(_quote_config_value, value if isinstance(value, tuple) else (value,))])
            + "\n"
        )
    (data_directory / "redis.conf").write_text("".join(lines))
    if (data_directory / LOG_NAME).exists():
        (data_directory / LOG_NAME).replace(data_directory / "previous.log")
    with (data_directory / LOG_NAME).open("ab") as log:
        return subprocess.Popen(
            [binary, "redis.conf", *(["--sentinel"] if "sentinel" in settings else [])],
            cwd=data_directory,
            # Redis refuses to start under a locale that is named and not installed.
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=pass_fds,
            start_new_session=True,
        )


def _quote_config_value(value: str | int | Path) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in os.fsencode(str(value)))
    return f'"{"".join(plain)}"'


def send_command(data_directory: Path, command: str, timeout_s: float = 2.0) -> str | None:
    """Send one command and return its simple or bulk reply, or None if the server does not reply."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        try:
            connection.connect(get_socket_path(data_directory))
            connection.sendall(f"{command}\r\n".encode())
            with connection.makefile("rb") as replies:
                reply = replies.readline()
                if reply.startswith(b"$"):
                    reply = replies.read(int(reply[1:]))
        except OSError:
            return None
    return reply.decode(errors="replace").strip() or None


def wait_until_ready(data_directory: Path, is_alive: Callable[[], bool]) -> bool:
    """Wait until the server has loaded its data, however long that takes. Return False if it exits."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_S
    while is_alive():
        reply = send_command(data_directory, "PING")
        if reply is not None and reply.startswith(("+PONG", "-NOAUTH")):
            return True
        if reply is not None and reply.startswith("-LOADING"):
            deadline = time.monotonic() + STARTUP_TIMEOUT_S
        if time.monotonic() > deadline:
            raise Unavailable(
                f"The server in {data_directory} is running and does not answer. See {LOG_NAME} there."
            )
        time.sleep(POLL_INTERVAL_S)
    return False


def build_start_error(data_directory: Path) -> UnsuitableServer:
    log = (data_directory / LOG_NAME).read_text(errors="replace")
    if _MISSING_MODULE_PATTERN.search(log):
        return UnsuitableServer(
            f"The data in {data_directory} uses the t-digest and count-min module, which is not "
            "installed here. "
            "Install Cutline's `stack` extra (cutline[stack]) to open it. The data is untouched."
        )
    last_lines = "\n".join(log.splitlines()[-6:])
    return UnsuitableServer(f"redis-server did not start in {data_directory}. Its log ends:\n{last_lines}")
