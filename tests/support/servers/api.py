"""`cutline serve` as a subprocess."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx

from support.servers.single import ClosingContext, wait_until


def build_serve_command(*flags, **variables):
    """Return the arguments of `subprocess.Popen`. `write_key="k"` sets CUTLINE_WRITE_KEY, and so on."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("CUTLINE_") or "SERVER" in name
    }
    env |= {f"CUTLINE_{name.upper()}": str(value) for name, value in variables.items()}
    return {"args": [sys.executable, "-m", "cutline", "serve", *map(str, flags)], "env": env}


def find_generated_key(log):
    match = re.search(r"Admin key for this run: (\S+)", log)
    return match and match[1]


class ApiServer(ClosingContext):
    """A service on a free loopback port. `http` is a client of it, and `log` what it has printed.

    If the service generates an admin key, that is `generated_key`, and `http` sends it.
    """

    def __init__(self, *flags, **variables):
        self._temp_directory = tempfile.TemporaryDirectory(prefix="cutline-test-")
        #: Its temporary directory.
        self.directory = Path(self._temp_directory.name)
        self._log = self.directory / "log"
        self.http = httpx.Client(timeout=60, trust_env=False, verify=False)
        with self._log.open("w") as log:
            command = build_serve_command("--port", 0, *flags, **variables)
            command["env"]["TMPDIR"] = self._temp_directory.name
            self.process = subprocess.Popen(**command, stdout=log, stderr=log, start_new_session=True)
        try:
            self.url = self.http.base_url = wait_until(self._find_address, "the service's address")[1]
            self.port = self.http.base_url.port
            wait_until(self.is_listening, "the service")
            self.generated_key = find_generated_key(self.log)
            if self.generated_key:
                self.http.headers["authorization"] = f"Bearer {self.generated_key}"
        except BaseException:
            self.close()
            raise

    @property
    def log(self):
        return self._log.read_text()

    def _find_address(self):
        assert self.process.poll() is None, self.log
        return re.search(r"Serving (\S+) from", self.log)

    def request_without_key(self, method, path, **options):
        request = self.http.build_request(method, path, **options)
        request.headers.pop("authorization", None)
        return self.http.send(request)

    def is_listening(self):
        try:
            return self.http.get("/healthz", headers={"connection": "close"}).is_success
        except httpx.TransportError:
            return False

    def close(self):
        self.http.close()
        # The whole group, so that no worker outlives a test that has killed its parent.
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._temp_directory.cleanup()


def assert_problem(response, status, code, field=None):
    """Assert that `response` is the expected problem document, and return the document."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert (document["status"], document["code"], document.get("field")) == (status, code, field)
    return document
