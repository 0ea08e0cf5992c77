"""Closed-loop load, from wrk and from Locust: each connection waits for its answer before it asks again."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from cutline.errors import Unavailable

CONNECTIONS = 64
LOCUSTFILE = Path(__file__).with_name("locustfile.py")
_WRK_SCRIPT = Path(__file__).with_name("wrk.lua")


class LoadTestResult(msgspec.Struct, frozen=True):
    #: Successful answers only.
    requests_per_s: float
    p50_ms: float
    p99_ms: float
    errors: int


def run_wrk(url: str, requests: Sequence[bytes], seconds: int) -> LoadTestResult:
    with TemporaryDirectory() as directory:
        file = Path(directory, "requests")
        file.write_bytes(b"\0".join(requests))
        options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "10s", "-s", str(_WRK_SCRIPT)]
        run = subprocess.run(["wrk", *options, url, "--", str(file)], capture_output=True, text=True)
    if run.returncode:
        raise Unavailable(f"wrk failed: {run.stderr.strip()}")
    stats = json.loads(run.stdout.splitlines()[-1])
    return LoadTestResult(
        requests_per_s=1e6 * (stats["answered"] - stats["refused"]) / stats["duration_us"],
        p50_ms=stats["p50_us"] / 1000,
        p99_ms=stats["p99_us"] / 1000,
        errors=stats["refused"] + stats["broken"],
    )


def run_locust(url: str, board: str, players: int, seconds: int, write_key: str) -> LoadTestResult:
    """Run the bundled locustfile against a board that is already loaded."""
    command = [sys.executable, "-m", "locust", "-f", str(LOCUSTFILE), "--headless", "--json"]
    command += ["--host", url, "-u", str(CONNECTIONS), "-r", str(CONNECTIONS), "-t", f"{seconds}s"]
    command += ["--board", board, "--players", str(players), "--no-fill", "--exit-code-on-error", "0"]
    env = {**os.environ, "CUTLINE_WRITE_KEY": write_key}
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    if run.returncode:
        raise Unavailable(f"Locust failed: {run.stderr.strip()}")
    kinds = json.loads(run.stdout)
    counts = [(float(ms), count) for kind in kinds for ms, count in kind["response_times"].items()]
    if not counts:
        raise Unavailable(f"Locust had no answer from {url} within {seconds} s")
    times_ms = np.repeat(*zip(*counts, strict=True))
    p50_ms, p99_ms = np.percentile(times_ms, [50, 99]).tolist()
    errors = sum(kind["num_failures"] for kind in kinds)
    return LoadTestResult((len(times_ms) - errors) / seconds, p50_ms, p99_ms, errors)
