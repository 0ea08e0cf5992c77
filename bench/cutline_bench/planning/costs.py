"""The memory and CPU cost model of each design, from defaults or from a benchmark report."""

import json
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import msgspec

from cutline.errors import InvalidInput
from cutline_bench.planning.memory import (
    ServerProfile,
    estimate_assignment_bytes,
    estimate_board_bytes,
    estimate_sorted_set_bytes,
)
from cutline_bench.results import BenchmarkReport, MemoryFootprint
from cutline_bench.workload import Workload

#: On a smaller board, fixed overhead would be mistaken for a per-player cost.
_MIN_CALIBRATION_PLAYERS = 100_000
#: For each kind of call: the case that measures it, and round figures for Cutline and for a sorted set,
#: which were measured on Redis 8.8.
_CALL_DEFAULTS = {
    "write": ("submit_no_standing", 38.0, 20.0),
    "read": ("standing", 20.0, 21.0),
    "other_shard": ("standing_of", 19.0, 20.0),
    "write_row": ("aio_submit", 4.5, 2.5),
    "read_row": ("standings", 1.2, 2.6),
}
CALIBRATION_CASES = [case for case, *_ in _CALL_DEFAULTS.values()]


class ModelInput(msgspec.Struct, frozen=True):
    value: float
    #: "assumed", or "measured at N players".
    basis: str = "assumed"


class CostModel(NamedTuple):
    #: Estimates the bytes of one period, for a workload and its shards.
    period_bytes: Callable[[Workload], int]
    #: The ratio of measured bytes to estimated bytes.
    memory_correction: ModelInput
    #: Server CPU for an unbatched write, an unbatched standing on the owner shard and on each other shard,
    #: and one write and one standing within a batch.
    cpu_us: dict[str, ModelInput]
    #: The share of a core that a lightly used Redis spends on waking up, beyond the cost of its calls.
    wakeup_overhead: ModelInput
    #: Estimates the bytes of the segment assignments, which a board with segments and periods also stores.
    assignment_bytes: Callable[[Workload], int] = lambda _: 0


def read_calibration(path: Path) -> BenchmarkReport:
    try:
        # The standard library also reads the UTF-16 and byte-order marks that some shells redirect to.
        return msgspec.convert(json.loads(path.read_bytes()), BenchmarkReport)
    except (ValueError, OSError, RecursionError) as error:
        raise InvalidInput(
            f"{path.name} is not the JSON of a cutline-bench run: {error}", "calibration"
        ) from error


def _make_measured_input(value: float, players: int) -> ModelInput:
    return ModelInput(value, f"measured at {players:,} players")


def _get_memory_correction(footprints: list[MemoryFootprint], is_cutline: bool) -> ModelInput:
    for each in sorted(footprints, key=lambda each: -each.players):
        measured = each.board_bytes if is_cutline else each.sorted_set_bytes
        planned = each.planned_board_bytes if is_cutline else each.planned_sorted_set_bytes
        if measured and planned and min(measured, planned) > 0 and each.players >= _MIN_CALIBRATION_PLAYERS:
            return _make_measured_input(measured / planned, each.players)
    return ModelInput(1.0)


def _get_cpu_us(report: BenchmarkReport | None, is_cutline: bool) -> dict[str, ModelInput]:
    """Return the CPU per call on the largest single-shard board. The cheapest baseline is used."""
    found = {}
    for call, (case, candidate_us, baseline_us) in _CALL_DEFAULTS.items():
        found[call] = ModelInput(candidate_us if is_cutline else baseline_us)
        for case_result in sorted(
            report.races if report else [], key=lambda case_result: case_result.players
        ):
            timings = case_result.timings[:1] if is_cutline else case_result.timings[1:]
            # Separate asyncio tasks do not share a pipeline, and the plan lets sorted sets do so.
            if (
                case_result.case == ("submit_many" if call == "write_row" and not is_cutline else case)
                and case_result.shards == 1
                and timings
            ):
                found[call] = _make_measured_input(
                    min(timing.server_cpu_us for timing in timings), case_result.players
                )
    return found


def _get_wakeup_overhead(report: BenchmarkReport | None) -> ModelInput:
    """Return the extra CPU that unbatched calls use at a low rate. Both designs get the same value."""
    found = [
        (case_result.players, paced.arrivals_per_s * (paced.server_cpu_us - timing.server_cpu_us) / 1e6)
        for case_result in (report.races if report else [])
        for timing in case_result.timings
        if case_result.case in CALIBRATION_CASES
        and timing.batch == 1
        and (paced := timing.latency)
        and paced.server_cpu_us
    ]
    if not found:
        return ModelInput(0.01)
    return _make_measured_input(min(max(0, fmean(share for _, share in found)), 0.5), max(found)[0])


def add_dimension_costs(cost_model: CostModel, count: int, is_cutline: bool) -> CostModel:
    """Add the cost of `count` dimensions, where each read returns the standing in all a player's segments."""
    us = {call: figure.value for call, figure in cost_model.cpu_us.items()}
    if is_cutline:
        # The segment codes and the segment log entry are a fixed cost. Partitioning that log adds a cost per
        # dimension.
        row, read_row = us["write_row"] * (0.2 + 0.05 * count), 0.0
        extra_us = {
            "write": 0.45 * us["write"] + row,
            "read": 0.15 * us["read"],
            "other_shard": 0.15 * us["other_shard"],
        }
    else:
        # A segment's set is smaller than the board's, and so a little quicker. The score is read only once.
        row, read_row = 0.7 * count * us["write_row"], 0.6 * count * us["read_row"]
        extra_us = {"write": 2 * row, "read": 2 * read_row, "other_shard": 0.0}
    extra_us |= {"write_row": row, "read_row": read_row}
    return cost_model._replace(
        cpu_us={call: ModelInput(us[call] + extra_us[call], x.basis) for call, x in cost_model.cpu_us.items()}
    )


def build_cost_models(
    ids: str, server: ServerProfile, report: BenchmarkReport | None = None
) -> tuple[CostModel, CostModel]:
    """Return the cost models of Cutline and of plain sorted sets."""
    footprints = [each for each in report.memory if each.ids == ids] if report else []
    candidate = CostModel(
        lambda w: estimate_board_bytes(w, server).total,
        _get_memory_correction(footprints, True),
        _get_cpu_us(report, True),
        _get_wakeup_overhead(report),
        lambda w: estimate_assignment_bytes(w, server),
    )
    baseline = CostModel(
        lambda w: estimate_sorted_set_bytes(w, server, w.shards),
        _get_memory_correction(footprints, False),
        _get_cpu_us(report, False),
        _get_wakeup_overhead(report),
    )
    if report and {figure.basis for figure in (candidate.memory_correction, *candidate.cpu_us.values())} == {
        "assumed"
    }:
        cases = ", ".join(CALIBRATION_CASES)
        raise InvalidInput(
            f"the calibration has nothing to use: neither the memory of {_MIN_CALIBRATION_PLAYERS:,} or more "
            f"{ids} ids, nor any of the cases {cases} on one shard",
            "calibration",
        )
    return candidate, baseline
