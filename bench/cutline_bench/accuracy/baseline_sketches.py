"""Baseline quantile sketches. None supports deletion, so each receives every new score, as in real use."""

import pickle
from abc import abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from cutline_bench.accuracy.history import AppliedWrites
from cutline_bench.accuracy.method import RankingMethod, UnsupportedMethod, measure_key_bytes, require_modules
from cutline_bench.accuracy.truth import GroundTruth
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.results import ErrorStats
from cutline_bench.workload import are_integers
from cutline_sketches.arrays import FloatArray

# Each size is well above the sketch's default, so that its memory is closer to that of Cutline's sketches.
_COMPRESSION = 1000
_KLL_K, _REQ_K = 8000, 200
_VALUES_PER_COMMAND = 5000


def _import_package(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise UnsupportedMethod(f"it needs the package {name}: pip install 'cutline[{name}]'") from error


class _BaselineSketch(RankingMethod):
    @abstractmethod
    def get_shares_below(self, scores: list[float]) -> Any: ...

    def to_query_scores(self, scores: FloatArray) -> FloatArray:
        """Subtract 0.5 from integer scores, because a t-digest counts half of a tie as below it."""
        return scores - 0.5 if are_integers(scores) else scores

    def measure_errors(self, truth: GroundTruth) -> ErrorStats:
        below = np.array(self.get_shares_below(self.to_query_scores(truth.scores).tolist()), float)
        return truth.measure_errors(100 * (1 - np.nan_to_num(below)))


class _RedisTDigest(_BaselineSketch):
    def __init__(self, bench_env: BenchmarkEnvironment) -> None:
        require_modules(bench_env)
        self.bench_env, self.key = bench_env, bench_env.make_key("digest")
        bench_env.client.execute_command("TDIGEST.CREATE", self.key, "COMPRESSION", _COMPRESSION)

    def _send(self, command: str, values: list[float]) -> list[Any]:
        parts = (
            values[first : first + _VALUES_PER_COMMAND]
            for first in range(0, len(values), _VALUES_PER_COMMAND)
        )
        return [self.bench_env.client.execute_command(command, self.key, *part) for part in parts]

    def feed(self, writes: AppliedWrites) -> None:
        self._send("TDIGEST.ADD", writes.changed_scores.tolist())

    def get_shares_below(self, scores: list[float]) -> Any:
        return [float(share) for reply in self._send("TDIGEST.CDF", scores) for share in reply]

    def measure_bytes(self) -> tuple[int | None, None]:
        return measure_key_bytes(self.bench_env, [self.key]), None


class _PythonTDigest(_BaselineSketch):
    def __init__(self, _: BenchmarkEnvironment) -> None:
        self.digest = _import_package("tdigest").TDigest()

    def feed(self, writes: AppliedWrites) -> None:
        self.digest.batch_update(writes.changed_scores.tolist())

    def get_shares_below(self, scores: list[float]) -> Any:
        return list(map(self.digest.cdf, scores))

    def measure_bytes(self) -> tuple[int, None]:
        return len(pickle.dumps([(each.mean, each.count) for each in self.digest.C.values()])), None


class _ApacheSketch(_BaselineSketch):
    def __init__(self, class_name: str, k: int, dtype: type = np.float64) -> None:
        self.sketch, self.dtype = getattr(_import_package("datasketches"), class_name)(k), dtype
        self.counts_ties = class_name != "tdigest_double"

    def feed(self, writes: AppliedWrites) -> None:
        self.sketch.update(writes.changed_scores.astype(self.dtype))

    def to_query_scores(self, scores: FloatArray) -> FloatArray:
        return scores if self.counts_ties else super().to_query_scores(scores)

    def get_shares_below(self, scores: list[float]) -> Any:
        return list(map(self.sketch.get_rank, scores))

    def measure_bytes(self) -> tuple[int, None]:
        return len(self.sketch.serialize()), None


BASELINE_SKETCHES: dict[str, Callable[[BenchmarkEnvironment], RankingMethod]] = {
    "redis-tdigest": _RedisTDigest,
    "python-tdigest": _PythonTDigest,
    "apache-kll": lambda _: _ApacheSketch("kll_doubles_sketch", _KLL_K),
    # DataSketches has REQ for single precision only.
    "apache-req": lambda _: _ApacheSketch("req_floats_sketch", _REQ_K, np.float32),
    "apache-tdigest": lambda _: _ApacheSketch("tdigest_double", _COMPRESSION),
}
