"""Imports files into a board. All rows are parsed and validated before the first write."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from cutline.bulk_load import row_validation
from cutline.bulk_load.erased_rows import ErasedRows
from cutline.bulk_load.loader import ProgressCallback, load_staged
from cutline.client.backend import get_backend
from cutline.client.blocking.database import Board, Database
from cutline.errors import BoardNotFound, InvalidInput
from cutline.files.batch_loader import BatchLoader
from cutline.files.report import ImportReport
from cutline.formats.source import FileInput
from cutline.formats.spec import FileSpec, Limits
from cutline.formats.staged_table import Staged, stage, stage_frame
from cutline.model.keywords import format_keyword
from cutline.model.options import Options
from cutline.model.segments import build_no_dimension_error
from cutline.ops.admin import erasure, erasure_log
from cutline.ops.admin.catalog import check_same_options
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.import_history import has_history
from cutline.transport.effects import Op
from cutline_base.target import OutputTarget

type _Stager = Callable[[FileSpec, Limits], AbstractContextManager[Staged]]


class _RowPolicy(NamedTuple):
    again: bool
    only_new: bool
    include_erased: bool


def import_file(
    db: Database,
    board: str,
    file: FileInput | Sequence[FileInput],
    *,
    options: Mapping[str, Any] | None = None,
    period: str | None = None,
    again: bool = False,
    only_new: bool = False,
    include_erased: bool = False,
    skip_bad: OutputTarget | None = None,
    progress: ProgressCallback | None = None,
    **spec: Any,
) -> ImportReport:
    """Import a local file, a binary stream, a pattern, a directory of Parquet files, or a list of these.

    `spec` has the fields of `FileSpec`, such as `player=`. A missing board is created with `options`, once
    the files have passed their checks; one that exists must agree with them. With `skip_bad`, bad rows are
    written there and the rest are imported.

    An interrupted import resumes. Rows that the board already received are skipped if repeating them would
    count them twice. If it is not certain which rows those are, `ImportOverlap` is raised before any write:
    pass `only_new` to add the rows that are not yet counted, or `again` to add all. The rows of erased
    players are left out, unless they are dated after the erasure or `include_erased` is set.
    """
    stager = partial(stage, file, skip_bad=skip_bad)
    policy = _RowPolicy(again, only_new, include_erased)
    return _run_import(db, board, stager, dict(options or {}), period, policy, progress, spec)


def import_frame(
    db: Database,
    board: str,
    frame: Any,
    *,
    options: Mapping[str, Any] | None = None,
    period: str | None = None,
    again: bool = False,
    only_new: bool = False,
    include_erased: bool = False,
    skip_bad: OutputTarget | None = None,
    progress: ProgressCallback | None = None,
    **spec: Any,
) -> ImportReport:
    """Import a pandas or polars `DataFrame` or an Arrow `Table`. The arguments are as in `import_file`."""
    stager = partial(stage_frame, frame, skip_bad=skip_bad)
    policy = _RowPolicy(again, only_new, include_erased)
    return _run_import(db, board, stager, dict(options or {}), period, policy, progress, spec)


def _run_import(
    db: Database,
    board: str,
    stager: _Stager,
    given_options: dict[str, Any],
    period: str | None,
    policy: _RowPolicy,
    progress: ProgressCallback | None,
    spec: Mapping[str, Any],
) -> ImportReport:
    if not isinstance(db, Database):
        raise InvalidInput("an import takes a blocking connection, from cutline.connect", "db")
    if policy.again and policy.only_new:
        raise InvalidInput(
            f"{format_keyword('again', True)} and {format_keyword('only_new', True)} exclude each other",
            "only_new",
        )
    started, (driver, session) = time.monotonic(), get_backend(db)
    existing = find_existing_board(db, board, given_options)
    file_spec, board_options = _resolve_options(board, existing, given_options, spec)
    now_us = int(session.settings.clock() * 1_000_000)
    with stager(file_spec, row_validation.build_row_limits(board_options, now_us)) as staged:
        notes, read_us = staged.notes, driver.run(erasure_log.read_catalog_time_us(session))
        known_erasures = driver.run(erasure_log.read_erasures_since(session, 0))
        erased, batches = ErasedRows(staged, known_erasures, is_included=policy.include_erased), None
        if has_history(board_options):
            batches = BatchLoader(
                staged, existing, board_options, period, now_us, again=policy.again, only_new=policy.only_new
            )
        new_rows = batches.select_new_rows() if batches else staged
        notes = [*notes, *erased.describe_earlier_rows()]
        empty, target_periods = row_validation.validate_import(
            new_rows, board_options, existing.periods() if existing else [], period, now_us
        )
        driver.run(
            row_validation.check_segment_capacity(
                new_rows, get_backend(existing).handle if existing else None
            )
        )
        if any(file.parsed.durations for file in staged.files):
            given_options.setdefault("durations", True)
        target_board = existing or db.create_board(board, **given_options)
        target_board = target_board if period is None else target_board.period(period)
        _, view, handle = get_backend(target_board)
        load_rows = partial(
            load_staged, again=policy.again, progress=progress or (lambda *_: None), erased=erased
        )
        if batches:
            loaded = batches.load_batches(target_board, load_rows, empty=empty)
        else:
            loaded = driver.run(load_rows(view, staged, empty=empty))
    driver.run(_repeat_erasures(handle, read_us))
    reported_period, players = _get_reported_period(target_board, target_periods)
    banned_count, expired_count = loaded.rejected["banned"], loaded.rejected["expired"]
    return ImportReport(
        board,
        existing is None,
        staged.rows,
        loaded.applied,
        # An erased player's rows count as omitted, even if an earlier run applied them.
        staged.rows - loaded.applied - banned_count - expired_count - erased.row_count,
        banned_count,
        expired_count,
        staged.rows_without_score,
        players,
        round(time.monotonic() - started, 3),
        notes,
        reported_period,
        tuple(sorted(loaded.skipped, key=handle.calendar.get_sort_key)),
        staged.rows_bad,
        sum(file.parsed.filtered_count for file in staged.files),
        erased.row_count,
    )


def _resolve_options(
    board: str, existing: Board | None, given: dict[str, Any], spec: Mapping[str, Any]
) -> tuple[FileSpec, Options]:
    """Return the file spec and the board options. For a new board, add the file's dimensions to `given`."""
    if unknown := spec.keys() - FileSpec.__dataclass_fields__.keys():
        known = ", ".join(FileSpec.__dataclass_fields__)
        raise InvalidInput(
            f"unknown argument {min(unknown)!r}. Board options go in options=; a file has {known}"
        )
    file_spec = FileSpec(**spec)
    if file_spec.segments and not existing:
        given.setdefault("segments", tuple(file_spec.segments))
    board_options = existing.options if existing else Options().replace(given)
    for dimension in file_spec.segments:
        if dimension not in board_options.segments:
            raise build_no_dimension_error(board, dimension, board_options.segments)
    return _apply_tiebreak_column(file_spec, board_options), board_options


def _repeat_erasures(handle: BoardHandle, since_us: int) -> Op[None]:
    """Apply the erasures made since `since_us` again, because rows may have been sent after them."""
    if (yield from erasure_log.read_erasures_since(handle.session, since_us)):
        periods = yield from period_states.list_stored_periods(handle)
        yield from erasure.apply_erasures_since(
            handle, [*periods, *handle.assignment_periods[:1]], since_us, {}
        )


def _get_reported_period(board: Board, target_periods: set[str]) -> tuple[str | None, int]:
    current, calendar = get_backend(board).view.get_write_periods()[:1], get_backend(board).handle.calendar
    sizes = {info.name: info.players for info in board.periods()}
    nonempty_periods = [name for name in sizes if name in target_periods and sizes[name]]
    if nonempty_periods and not target_periods.intersection(current):
        same_kind = [
            name
            for name in nonempty_periods
            if current and calendar.get_kind(name) == calendar.get_kind(current[0])
        ]
        current = ((same_kind or nonempty_periods)[-1],)
    return (current[0], sizes.get(current[0], 0)) if current else (None, 0)


def find_existing_board(db: Database, name: str, given: Mapping[str, Any]) -> Board | None:
    """Return the board, or None if it does not exist. Only the options in `given` must match it."""
    try:
        board = db.board(name)
    except BoardNotFound:
        return None
    check_same_options(get_backend(board).handle.definition, board.options.replace(given))
    return board


def _apply_tiebreak_column(spec: FileSpec, options: Options) -> FileSpec:
    if spec.tiebreak is not None and not options.tiebreak:
        raise InvalidInput(
            f"a tiebreak column needs a board with "
            f"{format_keyword('tiebreak', 'high')} or {format_keyword('tiebreak', 'low')}",
            "tiebreak",
        )
    return replace(spec, tiebreak="tiebreak") if options.tiebreak and spec.tiebreak is None else spec
