"""Benchmark results. `BenchmarkReport` is what --json prints and what `plan --calibration` reads."""

from statistics import median
from typing import Annotated, Any

import msgspec

from cutline_bench.planning.memory import ServerProfile
from cutline_bench.web.comparison import HttpComparison


class Latency(msgspec.Struct):
    arrivals_per_s: float
    calls: int
    p50_ms: float
    #: None with under 100 calls.
    p99_ms: float | None
    #: None with under 10,000.
    p999_ms: float | None = None
    #: Per operation. It is higher than under full load, because an idle server uses CPU to wake up.
    server_cpu_us: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None


class Timing(msgspec.Struct):
    contender: str
    #: Operations in one call.
    batch: int
    #: Operations a second, in each round.
    per_s: list[float]
    #: Cutline's speed over this baseline's, in each round. Empty for Cutline.
    ratios: list[float]
    #: Both are for one operation. Commands that a script calls are counted too.
    server_cpu_us: Annotated[float, msgspec.Meta(ge=0, le=1e12)]
    commands: float
    latency: Latency | None
    #: The longest command in the server's slow log, if there is one.
    longest_ms: float | None = None

    @property
    def median_per_s(self) -> float:
        return median(self.per_s)


class CaseResult(msgspec.Struct):
    case: str
    players: int
    shards: int
    #: Cutline first.
    timings: list[Timing]


class MemoryFootprint(msgspec.Struct):
    ids: str
    players: int
    board_bytes: int
    #: None for an untracked board.
    planned_board_bytes: int | None
    sorted_set_bytes: int | None = None
    planned_sorted_set_bytes: int | None = None


class ChurnResult(msgspec.Struct):
    """One store's memory after one stage of changes, relative to the empty server."""

    ids: str
    store: str
    stage: str
    players: int
    used_bytes: int
    resident_bytes: int


class ErrorStats(msgspec.Struct):
    """Errors against a full sort, in percentage points of `top_percent`."""

    probes: int
    worst_points: float
    mean_points: float
    #: The maximum error as a percentage of the rank, for ranks from `exact` to `3 * exact`.
    near_tier_percent: float | None
    #: None for a method that gives no bounds.
    bounds_missed: int | None = None
    widest_bounds_points: float | None = None


class AccuracyResult(msgspec.Struct):
    distribution: str
    method: str
    players: int
    #: Writes after each player's first, on average.
    updates: float
    errors: ErrorStats
    sketch_bytes: int | None
    #: With the records and the exact tier, which a bare sketch does not have.
    board_bytes: int | None
    writes_per_s: float | None
    reads_per_s: float


class ScaleResult(msgspec.Struct):
    players: int
    #: "fill", "file" or "array".
    load: str
    load_s: float
    client_peak_bytes: int
    longest_ms: float | None
    errors: ErrorStats


class RefillResult(msgspec.Struct):
    writes: int
    #: Points that each game adds to a rating on average.
    drift: float
    server_s: float
    #: The part of `server_s` spent in the promoter's scripts.
    promoter_s: float


class BenchmarkReport(msgspec.Struct, omit_defaults=True):
    command: str
    settings: dict[str, Any]
    environment: dict[str, str]
    server: ServerProfile
    races: list[CaseResult] = []
    memory: list[MemoryFootprint] = []
    churn: list[ChurnResult] = []
    accuracy: list[AccuracyResult] = []
    refills: list[RefillResult] = []
    scale: ScaleResult | None = None
    http: HttpComparison | None = None
    #: What was left out, and why.
    skipped: dict[str, str] = {}
