"""The durable server of a data directory. It outlives the process that starts it.

Two locks ensure that only one runs. `start.lock` is held while starting or stopping it. `alive.lock` is
inherited by the server and its forks, so the kernel releases it exactly when no process can write to the
files. Process ids, which get reused, are never trusted and no signal is ever sent.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cutline.errors import InvalidInput, Unavailable, UnsuitableServer
from cutline.server import aof_repair
from cutline.server.binary import ServerVersion, find_binary
from cutline.server.module import find_module
from cutline.server.paths import ensure_private_directory, get_socket_path, resolve_data_dir, to_socket_url
from cutline.server.process import (
    POLL_INTERVAL_S,
    RedisConfig,
    build_start_error,
    launch_server,
    send_command,
    wait_until_ready,
)

_DIRECTORY_NAME = "cutline-server"
_SHUTDOWN_TIMEOUT_S = 600.0
_DURABLE_CONFIG: RedisConfig = {
    "daemonize": "yes",
    "pidfile": "redis.pid",
    "appendonly": "yes",
    # Redis would truncate an AOF in the middle of a transaction, and apply that half at a later start.
    "aof-load-truncated": "no",
    "save": (900, 1),
}


class Status(NamedTuple):
    """The fields after `running` are None while the server is stopped."""

    data_dir: Path
    running: bool
    url: str | None = None
    pid: int | None = None
    version: str | None = None
    modules: bool | None = None
    memory_bytes: int | None = None


def ensure(data_dir: str | Path | None = None, *, durable: bool = True) -> str:
    """Return the URL of the server in `data_dir`, starting it if necessary.

    With `durable=False` a server that this call starts syncs to disk once a second, not before each
    reply, until some caller asks for a durable one.
    """
    with _use_data_directory(data_dir) as data_directory:
        ensure_private_directory(data_directory)
        if send_command(data_directory, "PING") != "+PONG":
            with _acquire_start_lock(data_directory):
                if not wait_until_ready(data_directory, lambda: _is_alive(data_directory)):
                    _start_server(data_directory, durable)
        if durable:
            send_command(data_directory, "CONFIG SET appendfsync always")
        return to_socket_url(get_socket_path(data_directory))


def stop(data_dir: str | Path | None = None) -> bool:
    """Save the data and stop the server in `data_dir`. Return False if none was running."""
    with _use_data_directory(data_dir) as data_directory:
        if not data_directory.is_dir():
            return False
        ensure_private_directory(data_directory)
        with _acquire_start_lock(data_directory):
            if not wait_until_ready(data_directory, lambda: _is_alive(data_directory)):
                return False
            deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_S
            error_reply = send_command(data_directory, "SHUTDOWN", _SHUTDOWN_TIMEOUT_S)
            while _is_alive(data_directory):
                if error_reply or time.monotonic() > deadline:
                    raise Unavailable(
                        f"The server in {data_directory} could not save, so it still runs. See its log."
                    )
                time.sleep(POLL_INTERVAL_S)
            return True


def status(data_dir: str | Path | None = None) -> Status:
    """Return the status of the server in `data_dir`, without starting or creating anything."""
    with _use_data_directory(data_dir) as data_directory:
        if not data_directory.is_dir():
            return Status(data_directory.parent, running=False)
        ensure_private_directory(data_directory)
        report = send_command(data_directory, "INFO server memory modules") or ""
        info = dict(line.split(":", 1) for line in report.splitlines() if ":" in line)
        if "process_id" not in info:
            return Status(data_directory.parent, running=_is_alive(data_directory))
        flavor = "valkey" if "valkey_version" in info else "redis"
        return Status(
            data_directory.parent,
            running=True,
            url=to_socket_url(get_socket_path(data_directory)),
            pid=int(info["process_id"]),
            version=f"{flavor} {info[f'{flavor}_version']}",
            modules="module:name=bf," in report,
            memory_bytes=int(info["used_memory"]),
        )


@contextmanager
def _use_data_directory(data_dir: str | Path | None) -> Iterator[Path]:
    # A subdirectory lets the user's directory keep its permissions and contain other files.
    data_directory = resolve_data_dir(data_dir) / _DIRECTORY_NAME
    try:
        yield data_directory
    except OSError as error:
        raise UnsuitableServer(
            f"Cannot keep an embedded server in {data_directory.parent}: {error}"
        ) from error


@contextmanager
def _acquire_start_lock(data_directory: Path) -> Iterator[None]:
    import fcntl

    with (data_directory / "start.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough: a fork in another thread may hold a copy of the descriptor.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _is_alive(data_directory: Path) -> bool:
    import fcntl

    with (data_directory / "alive.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(lock, fcntl.LOCK_UN)
        return False


def _start_server(data_directory: Path, durable: bool) -> None:
    from cutline_base.target import open_output

    record, snapshot = data_directory / "written-by", data_directory / "dump.rdb"
    has_log = (data_directory / "appendonlydir").exists()
    written_by = ServerVersion.parse(record.read_text()) if record.exists() else None
    unknown_writer = written_by is None and (has_log or snapshot.exists())
    binary = find_binary(written_by, use_path=not unknown_writer)
    settings = {**_DURABLE_CONFIG, "appendfsync": "always" if durable else "everysec"}
    if module := find_module():
        settings["loadmodule"] = module

    if written_by != binary.release:
        try:
            with open_output(record) as stream:
                stream.write(f"{binary.release}\n".encode())
        except InvalidInput as error:
            raise (error.__cause__ or error) from None
    if snapshot.exists() and not has_log and not (data_directory / "appendonly.aof").exists():
        # Redis would ignore a restored snapshot, start empty and then overwrite it. Under this name it
        # adopts it as the base of a new log.
        (data_directory / "appendonly.aof").hardlink_to(snapshot)
    if not _launch_and_wait(binary.path, data_directory, settings) and not (
        aof_repair.repair_truncated_aof(binary.path, data_directory)
        and _launch_and_wait(binary.path, data_directory, settings)
    ):
        raise build_start_error(data_directory)


def _launch_and_wait(binary: Path, data_directory: Path, settings: RedisConfig) -> bool:
    import fcntl

    with (data_directory / "alive.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        launch_server(binary, data_directory, settings, pass_fds=[lock.fileno()]).wait()
    return wait_until_ready(data_directory, lambda: _is_alive(data_directory))
