"""Loads a staged file into a board, resuming from the checkpoints of an earlier run."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from msgspec.structs import replace

from cutline.bulk_load.aggregation import can_merge_rows
from cutline.bulk_load.erased_rows import ErasedRows
from cutline.bulk_load.load_order import OrderedRows, count_top_rows
from cutline.errors import BatchError, Conflict, CutlineError, ImportStopped, PeriodClosed, PlayerBanned
from cutline.formats.staged_table import Staged
from cutline.ops.core import import_jobs, period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.import_jobs import ImportPlan
from cutline.ops.period_tasks import drops, promoter
from cutline.ops.read import ban_list
from cutline.ops.write import batches
from cutline.ops.write.dispatch import WriteDispatch
from cutline.storage.scripts import Checkpoint, WriteMode
from cutline.transport.effects import Op, RunInThread

#: Called with the number of processed rows and the total number of rows.
ProgressCallback = Callable[[int, int], None]

# A row that the board rejects with one of these errors is counted and skipped.
_SKIP_REASONS: dict[type, str] = {PlayerBanned: "banned", PeriodClosed: "expired"}
_ROWS_AFTER_REJECTION = 256


@dataclass
class LoadResult:
    applied: int = 0
    #: The number of rows that an earlier run processed.
    already_applied: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    #: The closed or expired periods that skipped a row that other periods applied.
    skipped: set[str] = field(default_factory=set)

    def __add__(self, other: Self) -> Self:
        counts = (
            self.applied + other.applied,
            self.already_applied + other.already_applied,
            self.rejected + other.rejected,
        )
        return type(self)(*counts, self.skipped | other.skipped)


def _find_latest_plan(view: BoardView, staged: Staged) -> Op[tuple[str, ImportPlan | None]]:
    """Return the name of the job that loads `staged` into `view`, and the plan of its latest run."""
    handle = view.handle
    period = view.selector if staged.timed or not view.selector else view.get_read_period()
    job = f"{staged.fingerprint}:{period}"
    plan = yield from import_jobs.read_latest_plan(handle, job)
    if plan is None and handle.calendar.is_all_time_only:
        # On this board, the selectors "all" and None identify the same job.
        plan = yield from import_jobs.read_latest_plan(
            handle, f"{staged.fingerprint}:{None if view.selector else 'all'}"
        )
    return plan.job if plan else job, plan


def skip_imported_rows(handle: BoardHandle, staged: Staged, job: str) -> Op[LoadResult]:
    """Skip rows that are a subset of the completed `job`.

    Raises `Conflict` if the job is incomplete or invalidated, because a subset cannot resume it.
    """
    plan = yield from import_jobs.read_latest_plan(handle, job)
    if plan and (yield from import_jobs.is_invalidated(handle, plan)):
        raise Conflict(
            "some of these rows were imported together with other files, into a period that has lost them "
            "since. "
            "Import all those files together again"
        )
    if not plan or sum((yield from import_jobs.read_checkpoints(handle, plan))) < plan.total:
        raise Conflict(
            "some of these rows belong to an import of more files, which was stopped. Finish that first"
        )
    return LoadResult(already_applied=staged.rows)


def load_staged(
    view: BoardView,
    staged: Staged,
    *,
    empty: bool,
    again: bool,
    progress: ProgressCallback,
    erased: ErasedRows,
    job: str | None = None,
) -> Op[LoadResult]:
    """Load the rows of `staged` into `view`, resuming an interrupted run.

    `empty` means that the period had no players and that the file's totals are within its limits. `job`
    defaults to a name made of the rows' fingerprint and the period of `view`.
    """
    handle, options = view.handle, view.handle.options
    if not staged.rows:
        return LoadResult()
    job, plan = (
        (job, (yield from import_jobs.read_latest_plan(handle, job)))
        if job
        else (yield from _find_latest_plan(view, staged))
    )
    exactly_once = not again and (options.keep == "sum" or not options.track)
    positions = (yield from _read_resume_positions(view, plan, staged.timed, exactly_once)) if plan else None
    if plan and positions and sum(positions) < plan.total:
        ordered: OrderedRows = yield RunInThread(partial(OrderedRows, staged, handle, plan))
        if plan.total != sum(ordered.row_counts):
            # A plan that was transferred from another board has no row count.
            yield from import_jobs.update_plan(handle, plan := replace(plan, total=sum(ordered.row_counts)))
    elif positions and exactly_once:
        return LoadResult(already_applied=staged.rows)
    else:
        draft = yield from _build_plan(
            view, staged, job, plan.run + 1 if plan else 1, empty and not erased.row_count
        )
        ordered = yield RunInThread(partial(OrderedRows, staged, handle, draft))
        plan, positions = replace(draft, total=sum(ordered.row_counts)), [0] * len(handle.shards)
        yield from import_jobs.store_plan(handle, plan)
    run = _ImportRun(view, staged, plan, ordered, positions, progress)
    run.result.rejected["erased"] = erased.blank_rows(ordered, positions, is_merged=plan.order == "players")
    try:
        yield from run.load_remaining()
    except CutlineError as error:
        cause = error.__cause__ if isinstance(error, BatchError) else error
        percent = 100 * run.processed_count // plan.total
        raise ImportStopped(
            f"the import of {staged.name} stopped {percent}% of the way: {cause}. "
            "Run it again to go on from there; no row is applied twice"
        ) from cause
    run.result.already_applied += run.job.duplicate_count
    run.result.skipped = run.job.skipped
    run.result.applied = staged.rows - run.result.already_applied - run.result.rejected.total()
    return run.result


def _read_resume_positions(
    view: BoardView, plan: ImportPlan, timed: bool, exactly_once: bool
) -> Op[list[int] | None]:
    """Return each shard's position in the run. None if its rows were dropped and a new run must start."""
    handle = view.handle
    for period, states in (
        yield from period_states.read_states_by_period(
            handle, (yield from period_states.list_stored_periods(handle))
        )
    ).items():
        if any(each.has_pending_drop for each in states):
            yield from drops.recover_period_drop(handle, period)
    invalidated = yield from import_jobs.is_invalidated(handle, plan)
    positions = yield from import_jobs.read_checkpoints(handle, plan)
    single_period = get_single_period(view, timed)
    if single_period and plan.periods in (None, (single_period,)) and (invalidated or any(positions)):
        player_count = yield from period_states.count_stored_players(BoardView(handle, single_period))
        if not player_count:
            return None
    # A kind of period that was added in the middle of the run would get only the rest of it.
    invalidated |= timed and sum(positions) < plan.total and plan.kinds != len(handle.options.periods)
    if invalidated and not exactly_once:
        return None
    if invalidated:
        yield from import_jobs.reset_checkpoints(handle, plan)
        return [0] * len(positions)
    return positions


def get_single_period(view: BoardView, timed: bool) -> str | None:
    """Return the period of every row, or None if the rows can go to several periods."""
    calendar = view.handle.calendar
    if (
        timed
        and not calendar.is_all_time_only
        and (view.selector is None or calendar.is_alias(view.selector))
    ):
        return None
    route = view.get_write_periods()
    return route[0] if len(route) == 1 else None


def _build_plan(view: BoardView, staged: Staged, job: str, run: int, empty: bool) -> Op[ImportPlan]:
    handle, options = view.handle, view.handle.options
    first_timestamp_us = yield from import_jobs.choose_first_timestamp_us(handle, staged.row_span)
    single_period = get_single_period(view, staged.timed)
    top_count = count_top_rows(handle, staged.rows)
    periods = None if staged.timed else view.get_write_periods()
    # A journal, regions, segment assignments and the count of banned rows need every row to be sent.
    allows_direct_load = options.track and not (
        options.journal or options.regions or options.stores_assignments
    )
    if empty and single_period and top_count and allows_direct_load and can_merge_rows(staged, handle):
        banned = yield from ban_list.list_bans(view)
        query = "SELECT 1 FROM staged WHERE player IN (SELECT unnest($1::VARCHAR[])) LIMIT 1"
        if not (banned and staged.space.sql.execute(query, [banned]).fetchall()):
            return ImportPlan(
                job,
                run,
                "players",
                top_count,
                first_timestamp_us,
                periods=periods,
                kinds=len(options.periods),
            )
    return ImportPlan(
        job,
        run,
        "days" if staged.timed and not single_period else "rows",
        0,
        first_timestamp_us,
        periods=periods,
        kinds=len(options.periods),
    )


class _ImportRun:
    def __init__(
        self,
        view: BoardView,
        staged: Staged,
        plan: ImportPlan,
        ordered: OrderedRows,
        positions: list[int],
        progress: ProgressCallback,
    ) -> None:
        self.view, self.staged, self.plan, self.ordered = view, staged, plan, ordered
        self.processed_count, self.progress = sum(positions), progress
        self.job = batches.LoadJob(plan.checkpoint_name, positions, self.report_progress, plan.periods)
        self.result = LoadResult(already_applied=ordered.count_file_rows(positions))

    def report_progress(self, count: int) -> None:
        self.processed_count += count
        self.progress(self.processed_count * self.staged.rows // self.plan.total, self.staged.rows)

    def reload_checkpoints(self) -> Op[None]:
        self.job.positions = yield from import_jobs.read_checkpoints(self.view.handle, self.plan)
        self.report_progress(sum(self.job.positions) - self.processed_count)

    def load_remaining(self) -> Op[None]:
        view, plan, timed = self.view, self.plan, self.staged.timed
        self.report_progress(0)
        period = (
            plan.periods[0] if plan.periods and len(plan.periods) == 1 else get_single_period(view, timed)
        )
        # Only the ordinary write path skips the rows of erased players.
        if (
            plan.order == "players"
            and period
            and not view.handle.assignment_periods
            and not self.result.rejected["erased"]
        ):
            from cutline.bulk_load.direct_load import fill_period

            yield from fill_period(
                view.handle, period, self.ordered, plan, self.job.positions, timed, self.report_progress
            )
            yield from self.reload_checkpoints()
        elif not timed or period or (view.selector is None and "all" in view.handle.options.periods):
            reservation_view = BoardView(view.handle, period or "all") if timed else view
            yield from promoter.try_reserve_capacity(
                reservation_view, (yield RunInThread(self.ordered.estimate_distinct_players))
            )
        while self.processed_count < plan.total:
            try:
                yield from batches.load_rows(
                    view,
                    self.ordered.iter_interleaved_rows(self.job.positions),
                    WriteMode("submit"),
                    self.job,
                )
            except BatchError as error:
                if type(error.__cause__) not in _SKIP_REASONS:
                    raise
                yield from self.reload_checkpoints()
                yield from self.skip_rejected_rows()
            # Dropping a period resets a shard's checkpoint, even if that shard had finished.
            yield from self.reload_checkpoints()

    def skip_rejected_rows(self) -> Op[None]:
        """Send the next rows in one call for each shard, in a mode that continues after a rejected row."""
        checkpoints = {
            shard: Checkpoint(self.plan.checkpoint_name, position)
            for shard, position in enumerate(self.job.positions)
        }
        parts = {
            shard: rows
            for shard, position in enumerate(self.job.positions)
            for rows in self.ordered.iter_shard_rows(shard, position, position + _ROWS_AFTER_REJECTION)
        }
        dispatch = WriteDispatch(
            self.view, parts, WriteMode("submit", independent=True), self.plan.periods, checkpoints
        )
        outcomes = yield from dispatch.send()
        for shard, outcome in outcomes.items():
            if isinstance(outcome, CutlineError):
                raise outcome
            self.job.record_outcome(outcome)
            for rejection in (dispatch.build_row_error(shard, each) for each in outcome.rejected):
                if type(rejection) not in _SKIP_REASONS:
                    raise type(rejection)(f"{rejection}, so that row is left out")
                self.result.rejected[_SKIP_REASONS[type(rejection)]] += 1
