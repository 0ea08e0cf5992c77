"""Estimates the CPU load on Redis and on the API in front of it, for each design."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from cutline_bench.planning.costs import CostModel

#: Server time for each shard that a Cutline read queries, with two small commands.
_SHARD_READ_US = 2.5
_COPY_US_PER_BYTE = 0.0004
#: The bytes that a client without `max_age` fetches per write. Half of writes change a score, and each change
#: adds a log entry and a share of a summary.
_LOG_BYTES_PER_WRITE = 30
#: The same for each dimension of segments.
_SEGMENT_LOG_BYTES_PER_WRITE = 60
#: The size of a cached CDF and of a quantile table, and the server time to read the shards for either.
_CDF_BYTES, _QUANTILE_TABLE_BYTES, _CACHE_BUILD_US = 240_000, 16_000, 4000
_REFRESHES_PER_S = 2
#: A replica is sent a script's effects, and runs no script.
_REPLICATED_US = 3.0
#: The factor by which appending to the outbox, and the relay's read of it, increase a write's cost.
_OUTBOX_OVERHEAD_FACTOR = 1.25
#: API CPU for a read, a write, each additional shard of an uncached read, and applying one log entry. Sorted
#: sets are assumed to have an equally efficient service.
_API_READ_US, _API_WRITE_US, _API_SHARD_US, _API_LOG_APPLY_US = 45, 70, 4, 1.5
#: For each segment that a read also gives a standing in.
_API_SEGMENT_US = 15


@dataclass(frozen=True)
class Requirements:
    writes_per_s: float = 0
    reads_per_s: float = 0
    #: Whether results may be a second old. Cutline then caches a CDF, and sorted sets a quantile table.
    max_age: bool = False
    #: Whether calls are unbatched, as with the blocking client.
    lone: bool = False
    #: Calls of one process that arrive within this time are batched.
    round_trip_ms: float = 0.5
    #: The maximum time that a call waits to be batched. The plan uses it only if that saves nodes.
    gather_ms: float = 5
    #: Processes that call Redis, each for both reads and writes. None is as many as the API needs.
    clients: int | None = None
    periods: int = 1
    #: The share of the players in each period but the first.
    active: float = 1
    periods_a_write: int = 1
    #: How many values each dimension of segments has, as in the workload.
    dimensions: tuple[int, ...] = ()
    #: The minimum per primary. The plan adds more if that saves nodes.
    replicas: int = 1
    replica_reads: bool = True
    #: Set these to price a fixed deployment: the board's shards, and the Redis primaries that store them.
    shards: int | None = None
    primaries: int | None = None
    node_gb: float = 16
    #: Each core runs one Redis process.
    node_cores: int = 4
    #: The share of a node's memory, and of each core, that may be used.
    fill: float = 0.7
    node_price: float | None = None
    #: Each has a whole copy, takes the rates above from its own callers, and applies the others' writes too.
    regions: int = 1


class CpuLoad(NamedTuple):
    """CPU load, in cores."""

    #: Of all primaries and replicas, and of the busiest one.
    server_cores: float
    busiest_cores: float
    api_cores: float
    clients: int
    #: Reads that share a round trip.
    reads_per_batch: float


class Deployment(NamedTuple):
    """A deployment that holds the data, and its load."""

    nodes: int
    shards: int
    replicas: int
    memory_used: float
    load: CpuLoad
    gather_ms: float


def _estimate_distinct_targets(calls: float, target_count: int) -> float:
    """Return the expected number of distinct targets when `calls` each choose one at random."""
    return float(target_count * (1 - (1 - 1 / target_count) ** calls))


class _ApiLoad(NamedTuple):
    cores: float
    processes: int
    #: How many of them read, and how many write.
    readers: int
    writers: int


def _reads_segment_log(requirements: Requirements) -> bool:
    """Return whether readers fetch the segment log. Segments have no cached CDF, even with `max_age`."""
    return bool(requirements.dimensions and requirements.reads_per_s)


def _estimate_api_load(requirements: Requirements, is_cutline: bool, shards: int) -> _ApiLoad | None:
    """Return the API's load, or None if applying the log alone would saturate a process.

    Unless `clients` is set, reads and writes use separate processes, which makes batches larger.
    """
    live, rankings = (
        requirements.reads_per_s > 0 and (shards == 1 or not requirements.max_age),
        1 + len(requirements.dimensions),
    )
    counting_us = (rankings - 1) * _API_SEGMENT_US + (rankings - 1 + live) * (shards - 1) * _API_SHARD_US
    reading = requirements.reads_per_s * (_API_READ_US + counting_us) / 1e6
    writing = requirements.writes_per_s * _API_WRITE_US / 1e6
    log_apply_cores = (
        requirements.regions
        * requirements.writes_per_s
        * _API_LOG_APPLY_US
        / 1e6
        * is_cutline
        * (live + _reads_segment_log(requirements))
    )
    if log_apply_cores >= requirements.fill:
        return None
    readers = requirements.clients or math.ceil(reading / (requirements.fill - log_apply_cores))
    writers = requirements.clients or math.ceil(writing / requirements.fill)
    return _ApiLoad(
        reading + writing + readers * log_apply_cores,
        requirements.clients or readers + writers,
        readers,
        writers,
    )


def estimate_cpu_load(
    requirements: Requirements,
    cost_model: CostModel,
    tier_share: float | None,
    shards: int,
    primaries: int,
    replicas: int,
) -> CpuLoad | None:
    """Estimate the load of a deployment, or return None if the API cannot sustain it.

    `tier_share` is the share of players in Cutline's exact tier, or None for plain sorted sets.
    """
    is_cutline = tier_share is not None
    api = _estimate_api_load(requirements, is_cutline, shards)
    if api is None:
        return None
    us = {call: figure.value for call, figure in cost_model.cpu_us.items()}
    reads, writes, rows = requirements.reads_per_s, requirements.writes_per_s, requirements.periods_a_write
    # An unbatched call costs one round trip, the per-batch commands, and its own row.
    round_trip_us = max(
        0,
        min(
            us["other_shard"] - (_SHARD_READ_US if is_cutline else us["read_row"]),
            us["write"] - us["write_row"],
        ),
    )
    script_us = max(0, us["write"] - us["write_row"] - round_trip_us)

    def get_batch_size(rate: float, processes: int) -> float:
        # A call waits for the batch in flight, and is then sent with all the calls that have arrived.
        waiting = (
            0
            if requirements.lone
            else rate / max(1, processes) * max(requirements.round_trip_ms, requirements.gather_ms) / 1000
        )
        return waiting + math.exp(-waiting)

    size = get_batch_size(writes, api.writers)
    per_batch_us = round_trip_us * _estimate_distinct_targets(
        size, primaries
    ) + script_us * _estimate_distinct_targets(size, shards)
    writing = writes * (per_batch_us / size + rows * us["write_row"])
    if requirements.regions > 1:
        # The other regions' writes come in batches. Sorted sets are taken to have as good a relay.
        writing = (
            writing * (_OUTBOX_OVERHEAD_FACTOR if is_cutline else 1)
            + (requirements.regions - 1) * writes * rows * us["write_row"]
        )
        writes *= requirements.regions
    size = get_batch_size(reads, api.readers)
    if requirements.max_age and (shards > 1 or not is_cutline):
        reading = reads * (
            round_trip_us * _estimate_distinct_targets(size, primaries) / size
            + us["read_row"] / (1 if is_cutline else 2)
        )
        fetching = (
            2 * round_trip_us + (_CDF_BYTES if is_cutline else _QUANTILE_TABLE_BYTES) * _COPY_US_PER_BYTE
        )
        reading += _REFRESHES_PER_S * (api.readers * fetching + _CACHE_BUILD_US) * (reads > 0)
    elif shards == 1:
        reading = reads * (max(0, us["read"] - us["read_row"]) / size + us["read_row"])
    elif is_cutline:
        reading = reads * ((round_trip_us * primaries + _SHARD_READ_US * shards) / size + us["read_row"])
    else:
        # First the scores, and then a count on every shard for each of them.
        per_batch_us = (
            round_trip_us * (_estimate_distinct_targets(size, primaries) + primaries)
            + _SHARD_READ_US / 2 * shards
        )
        reading = reads * (per_batch_us / size + us["read_row"] / 2 * (1 + shards))
    if tier_share is not None and reads and (shards == 1 or not requirements.max_age):
        # A player in the tier takes a script on their own shard, and then one on each of the others.
        in_tier = 1 - (1 - tier_share) ** size
        reading += reads * in_tier * (round_trip_us * primaries + script_us * shards) / size
        reading += api.readers * writes * _LOG_BYTES_PER_WRITE * _COPY_US_PER_BYTE
    if is_cutline and _reads_segment_log(requirements):
        reading += (
            api.readers
            * writes
            * _SEGMENT_LOG_BYTES_PER_WRITE
            * len(requirements.dimensions)
            * _COPY_US_PER_BYTE
        )
    applying = writes * rows * (_REPLICATED_US if is_cutline else us["write_row"])
    copies = 1 + replicas * requirements.replica_reads
    # Reads go to the least loaded copy, so a primary serves them only once its replicas are as busy.
    busiest = max(writing, (writing + reading + (copies - 1) * applying) / copies) / primaries
    server = (writing + reading + replicas * applying) / 1e6
    servers = primaries * (1 + replicas)
    wakeup_overhead = cost_model.wakeup_overhead.value * (reads + writes > 0)
    # The busier a server is, the less it sleeps.
    server, busiest = server + wakeup_overhead * max(0, servers - server), busiest / 1e6
    return CpuLoad(server, busiest + wakeup_overhead * max(0, 1 - busiest), api.cores, api.processes, size)
