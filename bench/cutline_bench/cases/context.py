"""The stores that benchmark cases share, all loaded with the same players."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cutline import Board
from cutline_bench import baselines
from cutline_bench.baselines import ShardedBaseline, SortedSetBaseline
from cutline_bench.board_loader import create_loaded_board, warm_up
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.planning.memory import estimate_board_bytes, estimate_sorted_set_bytes
from cutline_bench.results import MemoryFootprint
from cutline_bench.timing import Contender
from cutline_bench.workload import RequestGenerator, Workload

CUTLINE = "Cutline"

#: Generates the arguments of a given number of calls from one store's requests.
type ArgumentFactory = Callable[[RequestGenerator, int], Sequence[Any]]
type TimedCall = Callable[[Any], object]


class CaseContext:
    def __init__(
        self, bench_env: BenchmarkEnvironment, workload: Workload, read_share: float, stack: ExitStack
    ) -> None:
        self.bench_env, self.workload, self.stack = bench_env, workload, stack
        #: The share of reads in the mixed case.
        self.read_share = read_share
        self._request_generators: dict[str, RequestGenerator] = {}
        #: Further stores, which the cases of one group share.
        self.shared_stores: dict[str, Any] = {}
        self._store_bytes: dict[str, int] = {}

    @cached_property
    def directory(self) -> Path:
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="cutline-bench-")))

    @cached_property
    def board(self) -> Board:
        warm_up(self.bench_env, self.workload)
        before = self.bench_env.measure_memory_bytes()
        board = create_loaded_board(self.bench_env, self.workload)
        self._store_bytes["board"] = self.bench_env.measure_memory_bytes() - before
        return board

    @cached_property
    def zset(self) -> SortedSetBaseline:
        before = self.bench_env.measure_memory_bytes()
        baselines.load_baseline(
            self.bench_env, self.workload, zset := SortedSetBaseline(self.bench_env, self.workload)
        )
        self._store_bytes["zset"] = self.bench_env.measure_memory_bytes() - before
        return zset

    @cached_property
    def sharded_sets(self) -> ShardedBaseline:
        baselines.load_baseline(
            self.bench_env, self.workload, sets := ShardedBaseline(self.bench_env, self.workload)
        )
        return sets

    def clamp_batch_size(self, limit: int) -> int:
        """Limit a batch on a small board, where it would repeat players that a ZADD sends only once."""
        return max(2, min(limit, self.workload.players // 4))

    def get_request_generator(self, store: str) -> RequestGenerator:
        if store not in self._request_generators:
            self._request_generators[store] = RequestGenerator(self.workload)
        return self._request_generators[store]

    def build_contenders(
        self,
        source: ArgumentFactory,
        candidate: TimedCall,
        baselines: Mapping[str, TimedCall],
        batch_size: int = 1,
        stores: tuple[str, str] = ("board", "zset"),
    ) -> list[Contender]:
        """Build Cutline's contender and the baselines'. Each call takes `batch_size` items from `source`."""

        def prepare(store: str) -> Callable[[int], Sequence[Any]]:
            requests = self.get_request_generator(store)
            if batch_size == 1:
                return lambda calls: source(requests, calls)
            return lambda calls: [source(requests, batch_size) for _ in range(calls)]

        return [
            Contender(CUTLINE, candidate, prepare(stores[0]), batch_size),
            *(Contender(name, call, prepare(stores[1]), batch_size) for name, call in baselines.items()),
        ]

    def get_footprints(self) -> list[MemoryFootprint]:
        """Return the measured memory of the board and the sorted set, with the planner's estimates."""
        if "board" not in self._store_bytes:
            return []
        server, workload = self.bench_env.get_server_profile(), self.workload
        zset_bytes = self._store_bytes.get("zset")
        planned = (
            estimate_board_bytes(workload, server).total,
            zset_bytes and estimate_sorted_set_bytes(workload, server),
        )
        return [
            MemoryFootprint(
                workload.ids, workload.players, self._store_bytes["board"], planned[0], zset_bytes, planned[1]
            )
        ]


def make_no_arguments(_: RequestGenerator, count: int) -> range:
    return range(count)


class BenchmarkCase(NamedTuple):
    group: str
    build: Callable[[CaseContext], list[Contender]]
    #: One call takes seconds on a large board, so a round is one call.
    is_long: bool = False
    #: Its rounds last this many times as long as others.
    duration_factor: int = 1

    @property
    def name(self) -> str:
        return self.build.__name__.removesuffix("_")
