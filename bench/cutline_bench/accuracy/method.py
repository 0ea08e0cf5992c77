"""The interface that the accuracy study requires of each ranking method."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import redis

from cutline.errors import CutlineError
from cutline_bench.accuracy.history import AppliedWrites
from cutline_bench.accuracy.truth import GroundTruth
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.results import ErrorStats


class UnsupportedMethod(CutlineError):
    """A method lacks its package or its server module, and is reported as skipped."""


class RankingMethod(ABC):
    #: Whether the duration of `feed` measures this method alone.
    is_timed = True

    @abstractmethod
    def feed(self, writes: AppliedWrites) -> None: ...

    @abstractmethod
    def measure_errors(self, truth: GroundTruth) -> ErrorStats: ...

    @abstractmethod
    def measure_bytes(self) -> tuple[int | None, int | None]:
        """Return the bytes used by the sketches, and by the whole board if there is one."""


def require_modules(bench_env: BenchmarkEnvironment) -> None:
    if len(bench_env.get_sketches()) == 1:
        raise UnsupportedMethod("the server has no t-digest or count-min commands; install cutline[stack]")


def measure_key_bytes(bench_env: BenchmarkEnvironment, keys: Iterable[Any]) -> int | None:
    """Return the total memory of `keys`, or None if the server denies MEMORY USAGE."""
    try:
        return sum(bench_env.client.memory_usage(key, samples=0) or 0 for key in keys)
    except redis.ResponseError:
        return None
