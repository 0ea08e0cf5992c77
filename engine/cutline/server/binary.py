"""Selects the `redis-server` executable to run."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from cutline.errors import UnsuitableServer

MIN_VERSION = (7, 0)
DEFAULT_SPEC = "redis-server >=8.2,<9"
#: Names the executable for temporary servers: those of `scratch`, the demo, the benchmarks and the tests.
SERVER_BINARY_VARIABLE = "CUTLINE_SERVER_BINARY"


class ServerVersion(NamedTuple):
    """A release series of Redis or Valkey, whose servers share their file formats."""

    flavor: str  # "redis" or "valkey"; each has formats that the other cannot read
    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> "ServerVersion | None":
        found = re.match(r"(redis|valkey) (?:server v=)?(\d+)\.(\d+)", text.lower())
        return cls(found[1], int(found[2]), int(found[3])) if found else None

    def can_open(self, written_by: "ServerVersion | None") -> bool:
        if written_by is None:
            return (self.major, self.minor) >= MIN_VERSION
        return self.flavor == written_by.flavor and self >= written_by

    def __str__(self) -> str:
        return f"{self.flavor} {self.major}.{self.minor}"


class Binary(NamedTuple):
    path: Path
    release: ServerVersion


def find_binary(written_by: ServerVersion | None = None, *, use_path: bool = True) -> Binary:
    """Return the server on PATH if it is recent and can open the data of `written_by`, else conda-forge's."""
    import shutil

    on_path = shutil.which("redis-server") if use_path else None
    if (
        on_path
        and (binary := _probe_binary(Path(on_path).absolute()))
        and binary.release.can_open(written_by)
    ):
        return binary
    binary = install_conda_binary(DEFAULT_SPEC)
    if written_by is None or binary.release.can_open(written_by):
        return binary
    try:
        return install_conda_binary(f"{written_by.flavor}-server >={written_by.major}.{written_by.minor}")
    except UnsuitableServer as error:
        raise UnsuitableServer(
            f"This data was written by {written_by}, and {binary.release} cannot open it. {error}"
        ) from error


def get_requested_binary(path: str | os.PathLike[str] | None = None) -> Binary | None:
    """Return the server at `path`, or else the one in CUTLINE_SERVER_BINARY. None if neither is set."""
    if not (path := path or os.environ.get(SERVER_BINARY_VARIABLE)):
        return None
    binary = _probe_binary(Path(path).expanduser().absolute())
    if binary is None:
        raise UnsuitableServer(f"{path} is not an executable redis-server or valkey-server")
    if not binary.release.can_open(None):
        raise UnsuitableServer(
            f"{path} is {binary.release}, expected {ServerVersion('redis', *MIN_VERSION)} or later"
        )
    return binary


def install_conda_binary(spec: str) -> Binary:
    """Return the server of a conda-forge package, such as `valkey-server 9.*`, installed on first use."""
    from cutline.server import conda

    prefix = conda.install_package(spec)
    binary = _probe_binary(prefix / "bin" / spec.split()[0])
    if binary is None:
        raise UnsuitableServer(
            f"The server in {prefix} does not run. Delete that directory to install it again."
        )
    return binary


def _probe_binary(path: Path) -> Binary | None:
    import subprocess

    try:
        run = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except OSError, subprocess.TimeoutExpired:
        return None
    release = ServerVersion.parse(run.stdout.decode(errors="replace"))
    return Binary(path, release) if release else None
