"""Compares the replicas of a board, record by record."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cutline.model.results import Audit, Entry
from cutline.ops.core import period_states, replication_status
from cutline.ops.core.handle import BoardView
from cutline.ops.core.rows import rows_from_ids
from cutline.ops.maintenance import audit
from cutline.ops.read import ban_list, record_scan
from cutline.regions.replicas import RegionReplica
from cutline.storage.codec.values import encode_id
from cutline.storage.keys import ASSIGNMENTS_PERIOD, HASH_SPACE
from cutline.storage.outboxes import OutboxPosition, list_in_flight_checks

#: While changes are in flight, most differences are due to them. This many are examined for each region.
_MAX_DIFFERENCES = 10_000


class Difference(NamedTuple):
    #: Empty for a ban.
    period: str
    #: Empty for the state of the period itself.
    player: str
    description: str


def audit_regions(replicas: Sequence[RegionReplica], period: str | None) -> Audit:
    """Audit each replica, and compare the others with the first."""
    first, *others = replicas
    for other in others:
        first.check_same_options(other)
    reports = [replica.run(audit.audit_board(BoardView(replica.handle, period))) for replica in replicas]
    problems = [
        f"region {replica.region}, {problem}"
        for replica, report in zip(replicas, reports, strict=True)
        for problem in report.problems
    ]
    positions = _read_positions(replicas)
    differences = [
        list(islice(_find_differences(first, other, period), _MAX_DIFFERENCES)) for other in others
    ]
    is_caught_up = positions == _read_positions(replicas) and all(x == positions[0] for x in positions)
    for other, found in zip(others, differences, strict=True):
        confirmed = found if is_caught_up else _confirm_differences(replicas, other, period, found)
        problems += [difference.description for difference in confirmed]
    is_complete = is_caught_up and all(report.complete for report in reports)
    return Audit(not problems, reports[0].players, is_complete, problems[: audit.MAX_PROBLEMS])


def _read_positions(replicas: Sequence[RegionReplica]) -> list[list[list[OutboxPosition]]]:
    """Return, by replica, shard and region, the position up to which that region's changes are applied."""
    return [
        [
            [
                x.head if name == replica.region else x.get_progress(name).position
                for name in replica.handle.options.regions
            ]
            for x in replica.run(replication_status.read_replication_states(replica.handle))
        ]
        for replica in replicas
    ]


def _confirm_differences(
    replicas: Sequence[RegionReplica], other: RegionReplica, period: str | None, differences: list[Difference]
) -> list[Difference]:
    """Return the `differences` that persist after a moment at which their player had no change in flight."""
    stable = {
        x for x in differences if x.player and not any(_is_in_flight(replica, x) for replica in replicas)
    }
    return [x for x in _find_differences(replicas[0], other, period) if x in stable] if stable else []


def _is_in_flight(replica: RegionReplica, difference: Difference) -> bool:
    handle, encoded_id = replica.handle, encode_id(difference.player)
    (shard_index,) = rows_from_ids(handle, [encoded_id]).group_by_shard()
    checks = list_in_flight_checks(
        handle.shards[shard_index], [difference.period, ASSIGNMENTS_PERIOD], encoded_id
    )
    return any(replica.run(handle.executor.execute_all(checks)))


def _find_differences(
    first: RegionReplica, second: RegionReplica, period: str | None
) -> Iterator[Difference]:
    pair = first, second
    banned = [set(replica.run(ban_list.list_bans(BoardView(replica.handle)))) for replica in pair]
    for player in sorted(banned[0] ^ banned[1]):
        with_flag, without_flag = pair if player in banned[0] else pair[::-1]
        yield Difference(
            "", player, f"{player!r} is banned in {with_flag.region} and not in {without_flag.region}"
        )
    period_names = [
        replica.run(period_states.list_view_periods(BoardView(replica.handle, period))) for replica in pair
    ]
    for name in sorted({*period_names[0], *period_names[1]}, key=first.handle.calendar.get_sort_key):
        closed = [
            any(x.closed for x in replica.run(period_states.read_period_states(replica.handle, name)))
            for replica in pair
        ]
        if closed[0] != closed[1]:
            with_flag, without_flag = pair if closed[0] else pair[::-1]
            yield Difference(
                name, "", f"period {name} is closed in {with_flag.region} and open in {without_flag.region}"
            )
        for shard_index in range(len(first.handle.shards)):
            for player, *entries in _compare_shard(pair, name, shard_index):
                descriptions = [
                    f"{_describe_entry(x)} in {replica.region}"
                    for x, replica in zip(entries, pair, strict=True)
                ]
                yield Difference(
                    name, player, f"period {name}: {player!r} has {descriptions[0]}, and {descriptions[1]}"
                )


def _compare_shard(
    pair: Sequence[RegionReplica], period: str, shard_index: int
) -> Iterator[tuple[str, Entry | None, Entry | None]]:
    """Yield the entries that differ. The scans advance together, so few entries are in memory at once."""
    scanners, cursors = [], [0, 0]
    for replica in pair:
        period_shards = [replica.handle.shards[shard_index].get_period_shard(period)]
        scanners.append(
            record_scan.RecordScanner(
                replica.handle,
                period_shards,
                replica.run(period_states.read_states(replica.handle, period_shards)),
            )
        )
    unmatched: list[dict[str, Entry]] = [{}, {}]
    while min(cursors) < HASH_SPACE:
        side = cursors.index(min(cursors))
        batch = pair[side].run(scanners[side].read_next_pages())
        cursors[side] = batch.cursor if batch else HASH_SPACE
        for entry in batch.build_entries() if batch else ():
            player = str(entry.player)
            if (match := unmatched[1 - side].pop(player, None)) is None:
                unmatched[side][player] = entry
            elif match != entry:
                yield (player, match, entry) if side else (player, entry, match)
    yield from ((player, entry, None) for player, entry in unmatched[0].items())
    yield from ((player, None, entry) for player, entry in unmatched[1].items())


def _describe_entry(entry: Entry | None) -> str:
    if entry is None:
        return "no score"
    details = {"reached": entry.at, "tiebreak": entry.tiebreak, "segments": entry.segments}
    text = ", ".join(f"{name} {value}" for name, value in details.items() if value is not None)
    return f"score {entry.score}" + f" ({text})" * bool(text)
