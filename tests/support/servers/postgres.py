"""A PostgreSQL server on a loopback port."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg

from support.servers.programs import skip_or_fail
from support.servers.single import HOST, ClosingContext, wait_until

PASSWORD = "ledger-secret"
# PostgreSQL refuses to run as root.
_AS_USER = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


def _find_bin_directory():
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    return Path(found[-1] or skip_or_fail("PostgreSQL's server programs are not installed")).parent


class PostgresServer(ClosingContext):
    def __init__(self):
        self._bin_directory, self._process = _find_bin_directory(), None
        self.data_directory = Path(tempfile.mkdtemp(prefix="cutline-test-"))
        with socket.socket() as probe:
            probe.bind((HOST, 0))
            self.port = probe.getsockname()[1]
        try:
            (self.data_directory / "password").write_text(PASSWORD)
            for path in (self.data_directory, self.data_directory / "password") if _AS_USER else ():
                shutil.chown(path, _AS_USER["user"])
            options = ["-U", "cutline", "-A", "password", "--pwfile", "password", "-E", "UTF8", "--no-locale"]
            assert self._launch("initdb", "--no-sync", *options).wait() == 0, (
                self.data_directory / "log"
            ).read_text()
            self.start()
        except BaseException:
            self.close()
            raise

    def _launch(self, program, *arguments):
        with (self.data_directory / "log").open("ab") as log:
            command = [self._bin_directory / program, "-D", "data", *arguments]
            return subprocess.Popen(command, cwd=self.data_directory, stdout=log, stderr=log, **_AS_USER)

    def url(self, database="postgres"):
        return f"postgresql://cutline:{PASSWORD}@{HOST}:{self.port}/{database}"

    def start(self):
        self._process = self._launch("postgres", "-h", HOST, "-p", str(self.port), "-k", "", "-F")
        # The watchdog's stdin closes however this process exits, and it then stops the server.
        guard = ["/bin/sh", "-c", 'read _; kill -QUIT "$0"', str(self._process.pid)]
        self._watchdog = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)

        def is_ready():
            assert self._process.poll() is None, (self.data_directory / "log").read_text()
            with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return True

        wait_until(is_ready, "PostgreSQL")

    def crash(self):
        """Shut down in immediate mode, so that the next start recovers from the write-ahead log."""
        if self._process:
            with self._watchdog:
                self._watchdog.kill()
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def create_schema(self):
        """Create an empty schema, which is faster than creating a database, and return its URL."""
        name = f"s{uuid.uuid4().hex}"
        with psycopg.connect(self.url()) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def close(self):
        self.crash()
        shutil.rmtree(self.data_directory, ignore_errors=True)
