"""Reads and writes a board's import history, and transfers it to another board.

Checkpoints are positions in one board's shards, so they cannot be transferred. A complete job needs none:
the target board gets a finished plan, and each period that holds the job's rows gets a checkpoint past all
of them. A later drop then invalidates the job as it does one that ran on that board.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cutline.errors import InvalidInput
from cutline.model.calendar import Calendar
from cutline.model.options import Options
from cutline.model.periods import get_period_kind, get_period_name
from cutline.ops.core import cursors, import_jobs, period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.import_jobs import ImportPlan
from cutline.storage.import_records import (
    LEGACY_PREFIX,
    RECORD_PREFIX,
    REVISION_FIELD,
    FileRecord,
    FileVersion,
    ImportRecord,
    LegacyRecord,
    RowRange,
    hash_filter,
)
from cutline.storage.scripts.imports import record_import
from cutline.transport.effects import Op, build_command

_PAST_ALL_ROWS = 2**52


class HistoryEntry(msgspec.Struct, frozen=True):
    """An import record with the state of its job."""

    record: ImportRecord
    is_complete: bool
    #: Whether some period lacks the job's rows, because it was dropped or closed.
    is_void: bool
    #: The periods that hold rows of the job.
    holding_periods: tuple[str, ...] = ()
    #: Whether the board has the job's plan, from which it can be resumed.
    has_plan: bool = False


#: Entries by job name.
type Entries = dict[str, HistoryEntry]
#: By period and then by `ImportPlan.checkpoint_name`, the checkpoint of each shard.
type _PeriodCheckpoints = Mapping[str, Mapping[str, Sequence[int]]]


class ImportHistory(NamedTuple):
    revision: int
    entries: Entries


def has_history(options: Options) -> bool:
    """Return whether the board counts a repeated row twice. No other board needs an import history."""
    return options.keep == "sum" or not options.track


def get_scope(calendar: Calendar, selector: str | None) -> tuple[str, ...]:
    """Return the entries of the `periods` option that `selector` can write to."""
    names = tuple(map(get_period_name, calendar.periods))
    if selector is None:
        return names
    if selector in names:
        return (selector,)
    with suppress(InvalidInput):  # A season that has been removed has no entry.
        return tuple(
            get_period_name(each)
            for each in calendar.periods
            if get_period_kind(each) == calendar.get_kind(selector)
        )
    return ()


def get_revision(handle: BoardHandle) -> Op[int]:
    shard = handle.shards[0]
    return int(
        (
            yield from handle.executor.execute(
                build_command(shard.slot, "HGET", shard.metadata_key, REVISION_FIELD)
            )
        )
        or 0
    )


def save_record(handle: BoardHandle, record: ImportRecord, expected_revision: int | None = None) -> Op[bool]:
    return record_import(handle.session, handle.shards[0], record, expected_revision)


def read_history(handle: BoardHandle, *, with_periods: bool = True) -> Op[ImportHistory]:
    """Return the history. Without `with_periods`, `holding_periods` is filled only if a job is void."""
    if not has_history(handle.options):
        return ImportHistory(0, {})
    revision, shard_fields = (yield from get_revision(handle)), list[dict[str, str]]()
    for shard in handle.shards:
        flat_reply = yield from cursors.scan_all(handle.executor, shard.slot, "HSCAN", shard.metadata_key)
        # The ":passed" fields are MessagePack.
        pairs = zip(flat_reply[::2], flat_reply[1::2], strict=True)
        shard_fields.append({key.decode(): x.decode() for key, x in pairs if not key.endswith(b":passed")})
    plans = {
        job: msgspec.json.decode(stored, type=ImportPlan)
        for job, run in shard_fields[0].items()
        if (stored := shard_fields[0].get(f"{job}:{run}:plan"))
    }
    void_jobs = {
        job for job, plan in plans.items() if any(plan.invalidation_field in each for each in shard_fields)
    }
    is_needed = void_jobs or (plans and with_periods)
    checkpoints = (yield from _read_period_checkpoints(handle)) if is_needed else {}
    entries = _build_entries(handle.calendar, shard_fields[0], plans, checkpoints)
    for job, plan in plans.items():
        is_finished = (
            sum(int(float(each.get(plan.checkpoint_name, 0))) for each in shard_fields) >= plan.total
        )
        # A drop deletes the shards' checkpoints, so those of a void job do not show that it had finished.
        is_complete = is_finished or (job in void_jobs and entries[job].is_complete)
        entries[job] = replace(entries[job], is_complete=is_complete, is_void=job in void_jobs)
    return ImportHistory(revision, entries)


def _read_period_checkpoints(handle: BoardHandle) -> Op[_PeriodCheckpoints]:
    periods = yield from period_states.list_stored_periods(handle)
    period_shards = [
        period_shard for period in periods for period_shard in period_states.get_period_shards(handle, period)
    ]
    flat_replies = yield from handle.executor.execute_all(
        [build_command(x.shard.slot, "HGETALL", x.checkpoints_key) for x in period_shards]
    )
    checkpoints: dict[str, dict[str, list[int]]] = {period: {} for period in periods}
    for period_shard, flat_reply in zip(period_shards, flat_replies, strict=True):
        for checkpoint_name, position in zip(flat_reply[::2], flat_reply[1::2], strict=True):
            positions = checkpoints[period_shard.period].setdefault(
                checkpoint_name.decode(), [0] * len(handle.shards)
            )
            positions[period_shard.shard.index] = int(float(position))
    return checkpoints


def _build_entries(
    calendar: Calendar,
    fields: Mapping[str, str],
    plans: Mapping[str, ImportPlan],
    checkpoints: _PeriodCheckpoints,
) -> Entries:
    """Return the entries in the first shard's metadata `fields`, with the state that `checkpoints` show."""
    records, legacy_records = dict[str, ImportRecord](), dict[str, tuple[str, LegacyRecord]]()
    for field, text in fields.items():
        if field.startswith(RECORD_PREFIX):
            records[field.removeprefix(RECORD_PREFIX)] = msgspec.json.decode(text, type=ImportRecord)
        elif field.startswith(LEGACY_PREFIX):
            legacy = msgspec.json.decode(text, type=LegacyRecord)
            legacy_records[legacy.fingerprint] = field.split(":")[1], legacy
    for job in plans.keys() - records.keys():
        records[job] = _convert_job(calendar, plans[job], legacy_records.get(job.partition(":")[0]))
    by_checkpoint: dict[str, dict[str, Sequence[int]]] = defaultdict(dict)
    for period, period_checkpoints in checkpoints.items():
        for checkpoint_name, positions in period_checkpoints.items():
            by_checkpoint[checkpoint_name][period] = positions
    entries = {}
    for job, record in records.items():
        plan = plans.get(job)
        positions_by_period = by_checkpoint[plan.checkpoint_name] if plan else {}
        position_sum = sum(map(max, zip(*positions_by_period.values(), strict=True)))
        is_complete = plan is not None and (record.is_complete or position_sum >= plan.total)
        entries[job] = HistoryEntry(record, is_complete, False, tuple(positions_by_period), plan is not None)
    return entries


def _convert_job(
    calendar: Calendar, plan: ImportPlan, stored: tuple[str, LegacyRecord] | None
) -> ImportRecord:
    """Return the record of a job that version 0.2 ran, or that version 0.1 ran without storing one."""
    suffix = plan.job.partition(":")[2]
    selector = None if suffix == "None" else suffix
    is_named = selector is not None and not calendar.is_alias(selector)
    record = ImportRecord(
        plan.job,
        None,
        [],
        selector=selector,
        scope=get_scope(calendar, selector),
        is_whole_board=selector is None or (plan.kinds or len(calendar.periods)) == 1,
        periods=plan.periods or ((suffix,) if is_named else None),
        started_us=plan.first_timestamp_us,
    )
    if stored is None:
        return record
    (columns, legacy), ranges = stored, defaultdict[FileVersion, list[RowRange]](list)
    for version, start, stop in legacy.ranges:
        ranges[version].append((start, stop))
    files = [FileRecord(version, own_ranges) for version, own_ranges in ranges.items()]
    return replace(
        record, row_count=legacy.row_count, files=files, columns=columns, where=hash_filter(legacy.where)
    )


def encode_entries(entries: Entries) -> dict[str, str]:
    """Return `entries` in the form that archives and journal databases store."""
    return {job: msgspec.json.encode(entry).decode() for job, entry in entries.items()}


def decode_entries(encoded: Mapping[str, str]) -> Entries:
    return {job: msgspec.json.decode(text, type=HistoryEntry) for job, text in encoded.items()}


def decode_archive_entries(
    options: Options, encoded: Mapping[str, str], period_imports: Mapping[str, Mapping[str, list[int]]]
) -> Entries:
    """Return an archive's entries. `period_imports` has `read_period_imports` of each period.

    An older archive has only that and legacy records.
    """
    legacy_fields = {field: text for field, text in encoded.items() if field.startswith(LEGACY_PREFIX)}
    decoded = {
        text: msgspec.json.decode(text, type=ImportPlan) for each in period_imports.values() for text in each
    }
    plans = {plan.job: plan for plan in sorted(decoded.values(), key=lambda plan: plan.run)}
    checkpoints = {
        period: {decoded[text].checkpoint_name: positions for text, positions in each.items()}
        for period, each in period_imports.items()
    }
    entries = _build_entries(Calendar(options.periods, options.timezone), legacy_fields, plans, checkpoints)
    # An older archive does not say whether other periods hold rows of the job.
    entries = {job: replace(entry, is_void=True) for job, entry in entries.items()}
    return entries | decode_entries({job: x for job, x in encoded.items() if job not in legacy_fields})


def reconcile_entries(before: Entries, after: Entries) -> Entries:
    """Return the history of data that was read between the history reads `before` and `after`.

    The data has an unknown part of each job that was not complete at the first read.
    """
    complete = {(job, entry.record.started_us) for job, entry in before.items() if entry.is_complete}
    return {
        job: replace(entry, is_complete=entry.is_complete and (job, entry.record.started_us) in complete)
        for job, entry in after.items()
    }


def install_entries(handle: BoardHandle, entries: Entries, periods: Collection[str] | None) -> Op[None]:
    """Add another board's entries to the history. The rows of `periods` have been copied from that board.

    With None, the relay delivers the rows of all periods.
    """
    if not entries or not has_history(handle.options):
        return
    own_entries = (yield from read_history(handle, with_periods=False)).entries
    for job, entry in entries.items():
        record, own_entry = entry.record, own_entries.get(job)
        if not get_scope(handle.calendar, record.selector):
            continue
        if entry.is_complete:
            yield from _install_plan(handle, entry, periods)
        # `import_jobs.restore_period_imports` leaves a plan without a record.
        if (
            not own_entry
            or not own_entry.record.files
            or (own_entry.record.started_us, own_entry.record.is_complete)
            < (
                record.started_us,
                entry.is_complete,
            )
        ):
            yield from save_record(
                handle, replace(record, is_complete=entry.is_complete, is_transferred=True)
            )


def _install_plan(handle: BoardHandle, entry: HistoryEntry, periods: Collection[str] | None) -> Op[None]:
    record, first_shard = entry.record, handle.shards[0]
    copied = [period for period in entry.holding_periods if period in (periods or ())]
    stored_plan = yield from import_jobs.read_latest_plan(handle, record.job)
    plan_periods = record.periods and tuple(filter(handle.calendar.has_period, record.periods))
    # A resumed run replaces the `total` of 1 with its row count.
    plan = stored_plan or ImportPlan(
        record.job, 1, "rows", 0, record.started_us, 1, plan_periods or None, len(handle.options.periods)
    )
    calls = [
        build_command(
            period_shard.shard.slot,
            "HSET",
            period_shard.checkpoints_key,
            plan.checkpoint_name,
            _PAST_ALL_ROWS,
            writes=True,
        )
        for period in copied
        for period_shard in period_states.get_period_shards(handle, period)
    ]
    yield from handle.executor.execute_all(calls)
    if stored_plan is None:
        fields: list[str | bytes] = [
            f"{plan.checkpoint_name}:plan",
            msgspec.json.encode(plan),
            plan.job,
            "1",
            plan.checkpoint_name,
            "1",
        ]
        if periods is not None and (entry.is_void or len(copied) < len(entry.holding_periods)):
            fields += plan.invalidation_field, "1"
        yield from handle.executor.execute(
            build_command(first_shard.slot, "HSET", first_shard.metadata_key, *fields, writes=True)
        )
