"""Checks a board's counts and indexes against its records, and rebuilds them from the records."""

from cutline.errors import Conflict, InvalidInput, PeriodClosed, PeriodDropped
from cutline.model.results import Audit
from cutline.ops.admin import recovery
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.maintenance import segment_audit
from cutline.ops.maintenance.band_audit import BandVerifier
from cutline.ops.maintenance.record_audit import audit_batch
from cutline.ops.period_tasks import promoter
from cutline.ops.read.distributions import read_distributions
from cutline.ops.read.record_scan import RecordScanner
from cutline.ops.transfer import sorted_sets
from cutline.storage import key_registry, log_cache
from cutline.storage.key_registry import Scope
from cutline.storage.keys import PeriodShard
from cutline.transport.effects import Op, build_command

MAX_PROBLEMS = 100
_SIZED_KEYS = [spec.name for spec in key_registry.select_keys(Scope.PERIOD, key_registry.AuditCheck.SIZE)]
_SKETCH_KEYS = key_registry.select_keys(Scope.PERIOD, key_registry.AuditCheck.EXISTS)


def audit_board(view: BoardView, *, repair: bool = False, zset: str | None = None) -> Op[Audit]:
    handle = view.handle
    if repair and not handle.options.track:
        raise Conflict(f"board {handle.name!r} is untracked, so it has no records to repair from")
    players, complete, problems = 0, True, []
    reported = view.get_write_periods()[:1]
    if repair:
        yield from recovery.recover_view(view, recovery.Trigger.BOARD_PASS, wait=True)
    for period in (yield from period_states.list_view_periods(view)):
        period_shards = period_states.get_period_shards(handle, period)
        if repair:
            yield from promoter.run_promoter_step(handle, period_shards, reset=True)
            yield from promoter.run_due_tasks(handle, period_shards)
        for period_shard in period_shards:
            try:
                player_count, is_unchanged, shard_problems = yield from _audit_shard(handle, period_shard)
            except PeriodDropped, PeriodClosed:
                player_count, is_unchanged, shard_problems = 0, False, []
            except log_cache.CorruptCounts:
                player_count, is_unchanged, shard_problems = 0, True, ["its summary or its log is damaged"]
            players += player_count * (period in reported)
            complete &= is_unchanged
            problems += [
                f"period {period}, shard {period_shard.shard.index}: {problem}" for problem in shard_problems
            ]
    if zset is not None:
        problems += yield from sorted_sets.compare_with_zset(view, zset, MAX_PROBLEMS)
    return Audit(not problems, players, complete, problems[:MAX_PROBLEMS])


def _audit_shard(handle: BoardHandle, period_shard: PeriodShard) -> Op[tuple[int, bool, list[str]]]:
    (reading,) = yield from read_distributions(handle, [period_shard], bypass_cache=True)
    before, slot = reading.state, period_shard.shard.slot
    if before.is_dropping:
        return 0, False, []
    sketch_keys = [
        x.name for x in _SKETCH_KEYS if before.has_sketches and x.sketch in handle.options.sketches
    ]
    untracked_records, *replies = yield from handle.executor.execute_all(
        [
            build_command(
                slot, "EXISTS" if handle.options.track else "HLEN", period_shard.list_current_row_keys(0)[0]
            ),
            *[build_command(slot, "ZCARD", period_shard.key_prefix + name) for name in _SIZED_KEYS],
            *[build_command(slot, "EXISTS", period_shard.key_prefix + name) for name in sketch_keys],
        ]
    )
    sizes = dict(zip([*_SIZED_KEYS, *sketch_keys], replies, strict=True))
    try:
        verifier = BandVerifier(reading.counts)
    except InvalidInput as error:
        raise log_cache.build_corruption_error(period_shard) from error
    problems = ["its log has the wrong length"] * (reading.log_bytes != before.log_bytes)
    if handle.options.track:
        scanner = RecordScanner(handle, [period_shard], [before], allow_restoring=True)
        players = sampled = 0
        while batch := (yield from scanner.read_next_pages()):
            result, batch_problems = yield from audit_batch(
                handle, period_shard, batch, max(0, MAX_PROBLEMS - len(problems))
            )
            players, sampled = players + batch.scanned_count, sampled + result.sampled_count
            verifier.add_sort_values(result.outside_values)
            problems += batch_problems
        outside, overcounted = verifier.actual_total, verifier.count_overfull_bands()
    else:
        outside, overcounted, sampled = verifier.expected_total, 0, 0
        players = untracked_records + outside

    segment_problems = yield from segment_audit.audit_segments(handle, period_shard, before)
    (after,) = yield from period_states.read_states(handle, [period_shard])
    if after.change_count != before.change_count or after.incarnation != before.incarnation:
        return players, False, problems
    expected_sizes = {
        b"tier": ("the exact tier", players - outside),
        b"sample": ("the neighbour sample", sampled),
    }
    totals = {
        "the count of players": (before.player_count, players),
        **{expected_sizes[name][0]: (sizes[name], expected_sizes[name][1]) for name in _SIZED_KEYS},
        "the count of the exact tier": (before.tier_size, players - outside),
        "the bands": (verifier.expected_total, outside),
    }
    problems += [
        f"{subject} has {actual}, and the records say {expected}"
        for subject, (actual, expected) in totals.items()
        if actual != expected
    ]
    problems += segment_problems
    if overcounted:
        problems.append(f"{overcounted} bands count more players than have a score inside them")
    problems += [f"the sketch {name.decode()!r} is missing" for name in sketch_keys if not sizes[name]]
    return players, True, problems
