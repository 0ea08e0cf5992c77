"""Times contenders for one job side by side."""

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.results import Latency, Timing

_MAX_CALLS_PER_BURST = 256
_MIN_CALLS_FOR_P50, _MIN_CALLS_FOR_P99, _MIN_CALLS_FOR_P999 = 10, 100, 10_000
# `sleep` overshoots by more than a fast call takes, so this last interval is a busy wait.
_SPIN_S = 0.002


@dataclass(frozen=True)
class Contender:
    name: str
    call: Callable[[Any], object]
    #: Makes the arguments of this many calls. It is not timed.
    prepare: Callable[[int], Sequence[Any]] = range
    #: Operations in one call.
    batch_size: int = 1


@dataclass(frozen=True)
class TimingConfig:
    #: Each contender's time in each round.
    seconds: float = 0.2
    rounds: int = 3
    #: Operations a second at which latency is measured. None is half of what the slowest contender did.
    rate: float | None = None


@dataclass
class _RoundStats:
    calls: int = 0
    wall_s: float = 0.0
    cpu_s: float = 0.0
    commands: int = 0
    longest_ms: float = 0.0


def _measure_throughput(bench_env: BenchmarkEnvironment, contender: Contender, seconds: float) -> _RoundStats:
    stats, burst, call = _RoundStats(), 1, contender.call
    while not stats.calls or stats.wall_s < seconds:
        arguments = contender.prepare(burst)
        bench_env.read_longest_ms()
        before, started = bench_env.read_usage(), time.perf_counter()
        for argument in arguments:
            call(argument)
        stats.wall_s += time.perf_counter() - started
        used = bench_env.read_usage_since(before)
        stats.longest_ms = max(stats.longest_ms, bench_env.read_longest_ms() or 0)
        stats.calls += burst
        stats.cpu_s += used.cpu_s
        stats.commands += used.commands
        fitting = 1 + int((seconds - stats.wall_s) * stats.calls / stats.wall_s)
        burst = min(fitting, 16 * burst, _MAX_CALLS_PER_BURST)
    return stats


def measure_latency(
    contender: Contender,
    calls_per_s: float,
    seconds: float,
    clock: Callable[[], float] = time.perf_counter,
    sleep: Callable[[float], None] = time.sleep,
) -> Latency | None:
    """Measure latency from each call's scheduled time, so that a stall counts in every call it delays."""
    if (count := int(calls_per_s * seconds)) < _MIN_CALLS_FOR_P50:
        return None
    arguments, latencies_s = contender.prepare(count), []
    started = clock()
    for index, argument in enumerate(arguments):
        due = started + index / calls_per_s
        while (remaining_s := due - clock()) > 0:
            if remaining_s > _SPIN_S:
                sleep(remaining_s - _SPIN_S)
        contender.call(argument)
        latencies_s.append(clock() - due)
    p50_ms, p99_ms, p999_ms = (1000 * np.quantile(latencies_s, [0.5, 0.99, 0.999], method="higher")).tolist()
    tail = p99_ms if count >= _MIN_CALLS_FOR_P99 else None, p999_ms if count >= _MIN_CALLS_FOR_P999 else None
    return Latency(calls_per_s * contender.batch_size, count, p50_ms, *tail)


def time_contenders(
    bench_env: BenchmarkEnvironment,
    contenders: Sequence[Contender],
    timing_config: TimingConfig,
    warm_up: bool = True,
) -> list[Timing]:
    """Time the contenders in an order that reverses each round. Ratios are relative to the first."""
    # Exclude the benchmark's own objects from garbage collections during timed calls.
    gc.freeze()
    for contender in contenders if warm_up else ():
        contender.call(contender.prepare(1)[0])
    rounds: list[list[_RoundStats]] = [[] for _ in contenders]
    run_order = list(zip(contenders, rounds, strict=True))
    for _ in range(timing_config.rounds):
        for contender, round_stats in run_order:
            round_stats.append(_measure_throughput(bench_env, contender, timing_config.seconds))
        run_order.reverse()
    speeds = [
        [c.batch_size * r.calls / r.wall_s for r in round_stats]
        for c, round_stats in zip(contenders, rounds, strict=True)
    ]
    rate = timing_config.rate or min(map(median, speeds)) / 2
    timings: list[Timing] = []
    for contender, round_stats, per_s in zip(contenders, rounds, speeds, strict=True):
        operations = contender.batch_size * sum(each.calls for each in round_stats)
        ratios = [candidate / baseline for candidate, baseline in zip(speeds[0], per_s, strict=True)]
        # Past a contender's capacity the queue only grows, and would take long to drain.
        keeps_up = rate < max(per_s)
        before = bench_env.read_usage()
        latency = (
            measure_latency(contender, rate / contender.batch_size, 1.5 * timing_config.seconds)
            if keeps_up
            else None
        )
        if latency:
            latency.server_cpu_us = (
                1e6 * bench_env.read_usage_since(before).cpu_s / (latency.calls * contender.batch_size)
            )
        timings.append(
            Timing(
                contender.name,
                contender.batch_size,
                per_s,
                ratios if timings else [],
                1e6 * sum(each.cpu_s for each in round_stats) / operations,
                sum(each.commands for each in round_stats) / operations,
                latency,
                max(each.longest_ms for each in round_stats) or None,
            )
        )
    gc.unfreeze()
    return timings
