"""One server process."""

import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from cutline.server.paths import get_socket_path, to_socket_url
from cutline.server.temporary import NO_PERSISTENCE, ChildServer
from support.servers.programs import get_module_path, get_redis_binary

HOST = "127.0.0.1"


def wait_until(condition, description="the condition", timeout_s=60):
    """Poll until `condition()` is true, and return its value. An unreachable server counts as false."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if value := condition():
                return value
        except redis.ConnectionError, redis.TimeoutError:
            pass
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {description}")
        time.sleep(0.01)


class ClosingContext:
    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class RedisServer(ClosingContext):
    """A server on a loopback port (`url`) and a socket (`unix_url`). `client` is for administering it.

    It saves nothing unless `durable`, which syncs the AOF before each reply. `settings` are lines of
    `redis.conf`.
    """

    def __init__(self, settings=None, *, modules=False, binary=None, durable=False):
        self.binary = binary or get_redis_binary()
        module = {"loadmodule": get_module_path()} if modules else {}
        self.data_directory = Path(tempfile.mkdtemp(prefix="cutline-test-"))
        self._reservations = []
        self._child = None
        self.port = self.reserve_port()
        self.url = f"redis://{HOST}:{self.port}"
        self.unix_url = to_socket_url(get_socket_path(self.data_directory))
        self.settings = {
            "bind": HOST,
            "port": self.port,
            "repl-diskless-sync-delay": 0,
            **NO_PERSISTENCE,
            **({"appendonly": "yes", "appendfsync": "always"} if durable else {}),
            **module,
            **self.get_role_settings(),
            **(settings or {}),
        }
        self.client = redis.Redis(
            unix_socket_path=get_socket_path(self.data_directory),
            password=self.settings.get("requirepass"),
            decode_responses=True,
            protocol=2,
            socket_timeout=60,
            retry=Retry(NoBackoff(), 0),
        )
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    def get_role_settings(self):
        return {}

    def reserve_port(self):
        reservation = socket.socket()
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((HOST, 0))
        port = reservation.getsockname()[1]
        # Linux lets the server listen on a port that this socket keeps bound, and assigns it to nobody else.
        # A killed server's clients thus never reach another process, and a restart gets the same port.
        if sys.platform == "linux":
            self._reservations.append(reservation)
        else:
            reservation.close()
        return port

    @property
    def running(self):
        return self._child is not None

    @property
    def pid(self):
        return self._child.pid

    def start(self):
        self._child = ChildServer(self.binary.path, self.data_directory, self.settings)

    def kill(self):
        """Stop the server with SIGKILL."""
        if self._child:
            self._child.kill()
            self._child = None
        self.client.connection_pool.disconnect()

    def restart(self):
        self.kill()
        self.start()

    @contextmanager
    def suspend(self):
        """Suspend the process, so that connections are accepted but not answered, as when a host hangs."""
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def count_calls(self, command):
        return self.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

    def wait_until_rewritten(self):
        def is_rewritten():
            state = self.client.info("persistence")
            return not state["aof_rewrite_in_progress"] and not state["aof_rewrite_scheduled"]

        wait_until(is_rewritten, "the append-only file")

    def wait_until_synced(self):
        wait_until(lambda: self.client.info("replication").get("master_link_status") == "up", "the replica")
        # After a full sync, the data is on the replica's disk only once its AOF has been written anew.
        self.wait_until_rewritten()

    def add_user(self, name, password, *rules):
        """Create an ACL user and return its URL. It has all permissions except as `rules` restrict them."""
        self.client.execute_command("ACL", "SETUSER", name, "on", f">{password}", "~*", "&*", "+@all", *rules)
        return f"redis://{name}:{password}@{HOST}:{self.port}"

    def close(self):
        self.kill()
        for reservation in self._reservations:
            reservation.close()
        shutil.rmtree(self.data_directory, ignore_errors=True)
