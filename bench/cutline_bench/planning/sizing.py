"""Finds the fewest nodes that store a board and serve its traffic, for Cutline and for sorted sets."""

import math
from dataclasses import replace
from functools import cache

import msgspec

from cutline.model.options import MAX_SHARDS
from cutline_bench.planning.costs import CostModel, ModelInput, add_dimension_costs, build_cost_models
from cutline_bench.planning.load import Deployment, Requirements, estimate_cpu_load
from cutline_bench.planning.memory import AGED_DAYS, LOADED_DAYS, ServerProfile
from cutline_bench.planning.verdict import build_verdict
from cutline_bench.results import BenchmarkReport
from cutline_bench.workload import Workload

#: Above this many replicas per primary, replication itself becomes the bottleneck.
_MAX_REPLICAS = 20
#: Every number up to 40, and from there in steps of a twentieth.
_SHARD_COUNTS = sorted({*range(1, 41), *(min(round(40 * 1.05**step), MAX_SHARDS) for step in range(70))})


class Sizing(msgspec.Struct, kw_only=True):
    #: One copy's data, every period included, just after a load.
    memory_bytes: int
    #: The same after a year, when tie-break timestamps are longer. Nodes are sized for this.
    aged_memory_bytes: int
    #: The fields from here to `limit` are None if no number of nodes would do.
    shards: int | None = None
    #: Of each primary.
    replicas: int | None = None
    nodes: int | None = None
    cost: float | None = None
    #: Shares of a node's memory, and of the busiest Redis's core.
    memory_used: float | None = None
    cpu_used: float | None = None
    #: The cores that all the Redis servers keep busy, and those that the API does.
    server_cores: float | None = None
    api_cores: float | None = None
    clients: int | None = None
    #: Reads that share a round trip.
    gathered: float | None = None
    #: The setting of that name, which sorted sets are given too.
    gather_ms: float | None = None
    #: "memory" or "cpu": what runs out first.
    limit: str = "cpu"
    #: "modelled", or "extrapolated" from a calibration, as is all that follows from it.
    memory_basis: str
    cpu_basis: str
    #: The model's inputs.
    memory_correction: ModelInput
    cpu_us: dict[str, ModelInput]
    waking: ModelInput


class CapacityPlan(Sizing, kw_only=True):
    players: int
    ids: str
    #: The Redis version whose memory is modelled.
    server_version: str
    needs: Requirements
    sorted_sets: Sizing
    verdict: str


class _DesignSizer:
    def __init__(
        self, workload: Workload, requirements: Requirements, cost_model: CostModel, is_cutline: bool
    ) -> None:
        self._workload, self._requirements, self._cost_model = workload, requirements, cost_model
        self._tier_share = min(1, 1.25 * workload.exact / workload.players) if is_cutline else None
        self._memory_bytes = cache(self._estimate_memory_bytes)

    def _estimate_memory_bytes(self, shards: int, age_days: float) -> int:
        requirements, cost_model = self._requirements, self._cost_model
        whole = replace(self._workload, shards=shards, age_days=age_days)
        total = cost_model.period_bytes(whole)
        if requirements.periods > 1:
            active = replace(whole, players=max(1, round(requirements.active * whole.players)))
            total += (requirements.periods - 1) * cost_model.period_bytes(active) + (
                cost_model.assignment_bytes(whole) if whole.dimensions else 0
            )
        return round(total * cost_model.memory_correction.value)

    def find_deployment(self, requirements: Requirements) -> Deployment | None:
        longest_ms = (
            requirements.gather_ms
            if requirements.reads_per_s + requirements.writes_per_s and not requirements.lone
            else 0
        )
        waits_ms = {longest_ms} if requirements.shards else {0, longest_ms}
        deployments = filter(
            None,
            (self._search_deployments(replace(requirements, gather_ms=each)) for each in sorted(waits_ms)),
        )
        best = min(deployments, key=lambda deployment: deployment.nodes, default=None)
        return best and best._replace(nodes=best.nodes * requirements.regions)

    def _search_deployments(self, requirements: Requirements) -> Deployment | None:
        """Find the smallest deployment. A replica never shares a node with its primary."""
        usable_bytes, best = requirements.node_gb * 1e9 * requirements.fill, None
        # Allocator size classes make the total vary with the shard count, but by less than a third.
        min_nodes = self._memory_bytes(1, AGED_DAYS) / usable_bytes * 0.7
        counts = (
            [requirements.shards]
            if requirements.shards
            else [n for n in _SHARD_COUNTS if n >= int(min_nodes)]
        )
        max_replicas = max(
            requirements.replicas, _MAX_REPLICAS * (requirements.replica_reads and not requirements.shards)
        )
        for replicas in range(requirements.replicas, max_replicas + 1):
            for shards in counts:
                primaries = min(requirements.primaries or shards, shards)
                if (
                    best
                    and max(math.ceil(primaries / requirements.node_cores), min_nodes) * (1 + replicas)
                    >= best.nodes
                ):
                    break
                load = estimate_cpu_load(
                    requirements, self._cost_model, self._tier_share, shards, primaries, replicas
                )
                if load is None or (load.busiest_cores > requirements.fill and not requirements.shards):
                    continue
                each = self._memory_bytes(shards, AGED_DAYS) / primaries
                if primaries_per_node := min(requirements.node_cores, primaries, int(usable_bytes // each)):
                    nodes = math.ceil(primaries / primaries_per_node) * (1 + replicas)
                    if best is None or nodes < best.nodes:
                        best = Deployment(
                            nodes,
                            shards,
                            replicas,
                            primaries_per_node * each / requirements.node_gb / 1e9,
                            load,
                            requirements.gather_ms,
                        )
        return best

    def build_sizing(self) -> Sizing:
        requirements, cost_model, deployment = (
            self._requirements,
            self._cost_model,
            self.find_deployment(self._requirements),
        )
        measured_cpu = all(
            cost_model.cpu_us[call].basis != "assumed" for call in ("write", "read", "other_shard")
        )
        sizing = Sizing(
            memory_bytes=self._memory_bytes(deployment.shards if deployment else 1, LOADED_DAYS),
            aged_memory_bytes=self._memory_bytes(deployment.shards if deployment else 1, AGED_DAYS),
            memory_basis="modelled" if cost_model.memory_correction.basis == "assumed" else "extrapolated",
            cpu_basis="extrapolated" if measured_cpu else "assumed",
            memory_correction=cost_model.memory_correction,
            cpu_us=cost_model.cpu_us,
            waking=cost_model.wakeup_overhead,
        )
        idle = self.find_deployment(replace(requirements, reads_per_s=0, writes_per_s=0))
        if deployment is None:
            return msgspec.structs.replace(sizing, limit="cpu" if idle else "memory")
        by_cpu = deployment.load.busiest_cores > deployment.memory_used or (
            idle and deployment.nodes > idle.nodes
        )
        return msgspec.structs.replace(
            sizing,
            shards=deployment.shards,
            replicas=deployment.replicas,
            nodes=deployment.nodes,
            cost=None if requirements.node_price is None else deployment.nodes * requirements.node_price,
            memory_used=deployment.memory_used,
            cpu_used=deployment.load.busiest_cores,
            server_cores=deployment.load.server_cores,
            api_cores=deployment.load.api_cores,
            clients=deployment.load.clients,
            gathered=deployment.load.reads_per_batch,
            gather_ms=deployment.gather_ms,
            limit="cpu" if by_cpu else "memory",
        )


def make_plan(
    workload: Workload,
    requirements: Requirements,
    calibration: BenchmarkReport | None = None,
    server: ServerProfile | None = None,
) -> CapacityPlan:
    server = calibration.server if calibration else server or ServerProfile()
    candidate, baseline = build_cost_models(workload.ids, server, calibration)
    if count := len(workload.dimensions):
        candidate, baseline = (
            add_dimension_costs(candidate, count, True),
            add_dimension_costs(baseline, count, False),
        )
        requirements = replace(requirements, dimensions=workload.dimensions)
    designs = [
        _DesignSizer(workload, requirements, candidate, True),
        _DesignSizer(workload, requirements, baseline, False),
    ]
    return CapacityPlan(
        **msgspec.structs.asdict(designs[0].build_sizing()),
        players=workload.players,
        ids=workload.ids,
        server_version=server.version,
        needs=requirements,
        sorted_sets=designs[1].build_sizing(),
        verdict=build_verdict(
            requirements, lambda other: [design.find_deployment(other) for design in designs]
        ),
    )
