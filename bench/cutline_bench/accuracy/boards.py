"""Cutline as a ranking method, with all its sketches or with some disabled."""

from cutline.client.backend import get_backend
from cutline_bench.accuracy.history import AppliedWrites
from cutline_bench.accuracy.method import RankingMethod, measure_key_bytes, require_modules
from cutline_bench.accuracy.truth import GroundTruth
from cutline_bench.board_loader import create_empty_board
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.planning.memory import ServerProfile, estimate_board_bytes
from cutline_bench.results import ErrorStats
from cutline_bench.workload import Workload

ABLATIONS = {"no-tdigest": ("bands", "cms"), "no-cms": ("bands", "tdigest"), "bands-only": ("bands",)}
_SKETCH_KEYS = {"bands": [b"summary", b"log"], "tdigest": [b"tails"], "cms": [b"ties"]}


class CutlineMethod(RankingMethod):
    """A board written with `submit_many` and read with `standings`, with no promoter running."""

    def __init__(
        self, bench_env: BenchmarkEnvironment, workload: Workload, sketches: tuple[str, ...] | None
    ) -> None:
        if sketches and len(sketches) > 1:
            require_modules(bench_env)
        bench_env.require_free_memory(estimate_board_bytes(workload, ServerProfile()).total)
        self.bench_env, self.sketches = bench_env, sketches or bench_env.get_sketches()
        self.board = create_empty_board(bench_env, workload, sketches=self.sketches)
        self.period_shards = [
            shard.get_period_shard("all") for shard in get_backend(self.board).handle.shards
        ]

    def feed(self, writes: AppliedWrites) -> None:
        self.board.submit_many(writes.rows)

    def measure_errors(self, truth: GroundTruth) -> ErrorStats:
        return truth.check_standings(self.board.standings(truth.players))

    def measure_sketch_bytes(self, sketches: tuple[str, ...]) -> int | None:
        names = [name for sketch in sketches for name in _SKETCH_KEYS[sketch]]
        return measure_key_bytes(
            self.bench_env,
            [period_shard.key_prefix + name for period_shard in self.period_shards for name in names],
        )

    def measure_bytes(self) -> tuple[int | None, int | None]:
        pattern = f"{self.bench_env.prefix}:*{get_backend(self.board).handle.definition.id}:*"
        keys = set(self.bench_env.client.scan_iter(pattern, 5000))
        return self.measure_sketch_bytes(self.sketches), measure_key_bytes(self.bench_env, keys)
