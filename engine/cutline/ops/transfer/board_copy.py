"""Copies a board into another board, which may receive concurrent writes."""

from contextlib import suppress
from typing import Unpack, assert_never

import msgspec

from cutline.errors import Conflict, InvalidInput
from cutline.model.calendar import Calendar
from cutline.model.options import BoardOptions
from cutline.model.results import Entry, PeriodInfo
from cutline.ops.admin import bans, catalog, erasure, erasure_log, period_status, recovery
from cutline.ops.core import import_history, period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.rows import rows_from_items
from cutline.ops.period_tasks import retention
from cutline.ops.read import ban_list, standings
from cutline.ops.read.record_scan import (
    RecordScanner,
    build_period_dropped_error,
    read_complete_states,
    require_tracked,
)
from cutline.ops.transfer.merge import check_not_dropped, is_within_limits, merge_rows, prepare_period
from cutline.ops.write import moves
from cutline.storage.codec.assignment_times import list_times
from cutline.storage.codec.segment_codes import encode_label
from cutline.storage.key_registry import DATASETS, Dataset
from cutline.storage.keys import ASSIGNMENTS_PERIOD
from cutline.transport.effects import Op


def copy_board(view: BoardView, name: str, **changes: Unpack[BoardOptions]) -> Op[BoardView]:
    handle = view.handle
    if name == handle.name:
        raise InvalidInput("a copy needs another name than the board's own", "name")
    require_tracked(handle)
    yield from recovery.recover_before_read(view)
    started_us = yield from erasure_log.read_catalog_time_us(handle.session)
    infos = yield from period_states.list_period_infos(view)
    if view.selector:
        period = yield from period_states.resolve_period(view)
        yield from retention.read_retained_states(handle, period)
        infos = [info for info in infos if info.name == period]
    options = handle.options.replace({"regions": (), **changes})
    if options.regions:
        raise InvalidInput("a copy has no regions. Add them to it afterwards", "regions")
    if options.tiebreak and not handle.tiebreak_sign:
        raise InvalidInput("the board has no second metric to copy", "tiebreak")
    if options.timezone != handle.options.timezone and not handle.calendar.is_all_time_only:
        raise InvalidInput("scores cannot be moved to the periods of another time zone", "timezone")
    calendar, kept = Calendar(options.periods, options.timezone), []
    for info in infos:
        with suppress(InvalidInput):  # The copy was asked to leave this kind of period out.
            calendar.get_kind(info.name)
            kept.append(info)
    if infos and not kept:
        raise InvalidInput("the copy would have none of the periods that hold the scores", "periods")
    target = yield from catalog.create_board(handle.session, name, **msgspec.structs.asdict(options))
    target_infos = yield from period_states.list_period_infos(target)
    if not options.track and any(info.players for info in target_infos):
        raise Conflict(f"board {name!r} is untracked and has players, whom a copy would count twice")
    closed, expired = {info.name for info in target_infos if info.closed}, set[str]()
    if options.retain is not None:
        now_us = yield from retention.read_earliest_time_us(handle)
        empty = {info.name for info in kept if not info.players}
        expired.update(calendar.select_expired([info.name for info in kept], now_us, options.retain, empty))
    imports: import_history.Entries = {}
    incarnations = {}
    # In reverse, so that an interrupted copy has no score without its import record and its player's ban.
    for dataset in reversed(DATASETS):
        match dataset:
            case Dataset.IMPORT_HISTORY:
                imports = (yield from import_history.read_history(handle)).entries
                # Until the copy is complete, it has an unknown part of each import.
                incomplete_imports = import_history.reconcile_entries({}, imports)
                yield from import_history.install_entries(target.handle, incomplete_imports, ())
            case Dataset.BANS:
                yield from bans.ban_players(target.handle, (yield from ban_list.list_board_only_bans(view)))
            case Dataset.ASSIGNMENTS:
                if handle.assignment_periods and target.handle.assignment_periods:
                    yield from _copy_assignments(handle, target.handle, started_us)
            case Dataset.SCORES:
                for info in kept:
                    if info.name in closed - expired:
                        yield from _check_copied(handle, target.handle, info.name)
                    elif info.name not in expired:
                        incarnations[info.name] = yield from _copy_period(
                            handle, BoardView(target.handle, info.name), info, started_us
                        )
            case _:
                assert_never(dataset)
    # Bans and imports may have changed during the copy.
    yield from bans.ban_players(target.handle, (yield from ban_list.list_board_only_bans(view)))
    for period in incarnations:
        yield from check_not_dropped(BoardView(target.handle, period), incarnations[period])
    imports = import_history.reconcile_entries(
        imports, (yield from import_history.read_history(handle)).entries
    )
    yield from import_history.install_entries(target.handle, imports, incarnations.keys() | closed)
    return target


def _encode_entry_labels(target: BoardHandle, entries: list[Entry]) -> list[tuple[bytes, ...]]:
    """Return each entry's labels in the dimensions that `target` has."""
    kept = target.options.segments
    return [
        tuple(encode_label(*pair) for pair in (x.segments or {}).items() if pair[0] in kept) for x in entries
    ]


def _copy_assignments(source: BoardHandle, target: BoardHandle, started_us: int) -> Op[None]:
    scanner = yield from RecordScanner.for_assignments(source)
    while batch := (yield from scanner.read_next_pages()):
        entries = batch.build_entries()
        players = [entry.player for entry in entries]
        times = batch.list_assignment_times()
        yield from moves.import_assignments(target, players, _encode_entry_labels(target, entries), times)
        yield from erasure.apply_erasures_since(target, [ASSIGNMENTS_PERIOD], started_us, {})


def _check_copied(source: BoardHandle, target: BoardHandle, period: str) -> Op[None]:
    """Check that a period that is closed in `target`, and so cannot be written, has every score."""
    scanner = yield from RecordScanner.for_period(source, period)
    while batch := (yield from scanner.read_next_pages()):
        entries = batch.build_entries()
        players = [str(entry.player) for entry in entries]
        banned = yield from ban_list.select_banned(target, players)
        for entry, standing in zip(
            entries,
            (yield from standings.read_standings(BoardView(target, period), players, None)),
            strict=True,
        ):
            worse = (
                standing
                and target.options.keep == "best"
                and (standing.score - entry.score) * target.sign > 0
            )
            if (worse or not standing) and entry.player not in banned:
                raise Conflict(
                    f"period {period!r} of board {target.name!r} is closed, and lacks the score of "
                    f"{entry.player!r}. Reopen it, and copy again"
                )


def _copy_period(
    source: BoardHandle, target: BoardView, info: PeriodInfo, started_us: int
) -> Op[list[int | None]]:
    handle, states = target.handle, (yield from read_complete_states(source, info.name))
    if info.players and all(each.incarnation is None for each in states):
        raise build_period_dropped_error(source, info.name)
    # A period that is only locked by an archive is open in the copy.
    closed = any(each.closed for each in states)
    incarnations = yield from prepare_period(target, info.players)
    scanner = RecordScanner(source, period_states.get_period_shards(source, info.name), states)
    while batch := (yield from scanner.read_next_pages()):
        entries = batch.build_entries()
        items = [(e.player, e.score, None, e.tiebreak) if handle.tiebreak_sign else e[:2] for e in entries]
        rows, _ = rows_from_items(handle, items)
        # Raw timestamps bypass the check of event times, since `set` may have stored one outside the period.
        rows.columns["timestamps_us"] = batch.columns.timestamps_us.tolist()
        if handle.options.segments:
            rows.columns["segments"] = _encode_entry_labels(handle, entries)
            rows.columns["assignment_times"] = [
                list_times(handle.options.segments, times) for times in batch.list_assignment_times()
            ]
        banned = yield from ban_list.select_banned(handle, [str(entry.player) for entry in entries])
        checked_rows, exempt_rows = [], []
        for row, entry in enumerate(entries):
            if entry.player not in banned and is_within_limits(handle.options, entry.score):
                checked_rows.append(row)
            elif entry.player not in banned or closed:
                # As on the source, a new score limit does not apply to old scores, nor a ban to closed
                # periods.
                exempt_rows.append(row)
        yield from merge_rows(target, rows.take(checked_rows) if exempt_rows or banned else rows)
        yield from merge_rows(target, rows.take(exempt_rows), action="restore")
        yield from erasure.apply_erasures_since(handle, [info.name], started_us, {})
    if closed:
        yield from check_not_dropped(target, incarnations)
        yield from period_status.set_period_status(handle, info.name, "close")
    return incarnations
