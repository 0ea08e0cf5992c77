"""Servers that end with the process that started them."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from cutline.server.binary import find_binary, get_requested_binary
from cutline.server.module import find_module
from cutline.server.paths import get_socket_path, to_socket_url
from cutline.server.process import RedisConfig, build_start_error, launch_server, wait_until_ready

NO_PERSISTENCE: RedisConfig = {"save": "", "appendonly": "no"}


class ChildServer:
    """A running server that dies with this process, even if this process is killed."""

    def __init__(self, binary: Path, data_directory: Path, settings: RedisConfig) -> None:
        import subprocess

        self._process = launch_server(binary, data_directory, settings)
        self.pid = self._process.pid
        # The watchdog kills the server when its pipe closes, which happens however this process exits.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; kill -9 "$0"', str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            if not wait_until_ready(data_directory, lambda: self._process.poll() is None):
                raise build_start_error(data_directory)
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        self._process.kill()
        with self._watchdog:
            self._watchdog.kill()
        self._process.wait()


@contextmanager
def scratch(
    *, modules: bool = True, settings: RedisConfig | None = None, binary: str | PathLike[str] | None = None
) -> Iterator[str]:
    """Yield the URL of an empty server that saves nothing, and is stopped and deleted on exit.

    It has the sketch module if the `stack` extra is installed, unless `modules` is false. `settings`
    are further lines of `redis.conf`, such as `{"maxmemory": "100mb"}`. `binary` is the path of the server
    executable, and defaults to CUTLINE_SERVER_BINARY.
    """
    import tempfile

    executable = get_requested_binary(binary) or find_binary()
    module = find_module() if modules else None
    config = {**NO_PERSISTENCE, **({"loadmodule": module} if module else {}), **(settings or {})}
    with tempfile.TemporaryDirectory(prefix="cutline-", ignore_cleanup_errors=True) as directory:
        server = ChildServer(executable.path, Path(directory), config)
        try:
            yield to_socket_url(get_socket_path(Path(directory)))
        finally:
            server.kill()
