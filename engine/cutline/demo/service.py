"""HTTP services run as child processes on loopback."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

from cutline.errors import Unavailable

HOST = "127.0.0.1"
_START_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 15
_POLL_INTERVAL_S = 0.05


class ServiceProcess(NamedTuple):
    url: str
    process: "subprocess.Popen[bytes]"


def find_free_port(requested: int = 0) -> int:
    """Return `requested`, or any free port for 0.

    A port in use is an error, because another program's replies could be mistaken for the service's.
    """
    try:
        with socket.create_server((HOST, requested)) as listener:
            port: int = listener.getsockname()[1]
            return port
    except OSError as error:
        raise Unavailable(f"cannot listen on port {requested}: {os.strerror(error.errno or 0)}") from error


@contextmanager
def run_service(
    name: str, command: Sequence[str], env: Mapping[str, str], port: int
) -> Iterator[ServiceProcess]:
    """Start a command, wait until it answers at /readyz, and stop it on exit."""
    # In its own session the process does not receive Ctrl-C, so it is stopped once and in order.
    process = subprocess.Popen(
        command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True
    )
    try:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not _is_ready(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"{name} did not start on port {port}")
            time.sleep(_POLL_INTERVAL_S)
        yield ServiceProcess(f"http://{HOST}:{port}", process)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_TIMEOUT_S)
        process.kill()
        process.wait()


@contextmanager
def run_cutline_service(
    redis_url: str, prefix: str, *, port: int = 0, arguments: Sequence[str] = (), **variables: str
) -> Iterator[ServiceProcess]:
    """Run `cutline serve`, with no settings but these `arguments` and environment `variables`."""
    port = find_free_port(port)
    env = {name: value for name, value in os.environ.items() if not name.startswith("CUTLINE_")}
    # The URL may hold a password, which a command line would show to every user of the machine.
    env |= {"CUTLINE_REDIS_URL": redis_url, "CUTLINE_PREFIX": prefix, **variables}
    command = [sys.executable, "-m", "cutline", "serve", "--port", str(port), *arguments]
    with run_service("cutline serve", command, env, port) as service:
        yield service


def _is_ready(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=2)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError, HTTPException:
        return False
    finally:
        connection.close()
