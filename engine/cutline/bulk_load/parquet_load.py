"""Restores a period from a Parquet file, by direct load where possible."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cutline.bulk_load.load_order import OrderedRows, count_top_rows
from cutline.formats.spec import FileSpec
from cutline.formats.staged_table import stage
from cutline.formats.workspace import Workspace, open_workspace, quote_identifier, quote_path
from cutline.ops.core import import_jobs, period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import promoter
from cutline.ops.write import batches, moves
from cutline.storage.codec.assignment_times import get_time_column
from cutline.storage.codec.segment_codes import encode_labels
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import WriteMode
from cutline.transport.effects import Op, build_command


def restore_period_file(
    file: Path,
    dimensions: Sequence[str],
    imports: Mapping[str, list[int]],
    view: BoardView,
    job: str,
) -> Op[None]:
    """Restore the players in `file`, ignoring closures, bans and score limits. Existing players are kept."""
    from cutline.bulk_load.direct_load import fill_period

    handle, options = view.handle, view.handle.options
    time, tiebreak = "reached" if options.has_timestamps else None, options.tiebreak and "tiebreak"
    with stage(
        file, FileSpec(time=time, tiebreak=tiebreak, totals="keep", ids="text", segments=dimensions)
    ) as staged:
        top_count = count_top_rows(handle, staged.rows)
        is_direct = top_count > 0 and options.track and not options.journal and not options.stores_assignments
        first_timestamp_us = yield from import_jobs.choose_first_timestamp_us(handle, staged.row_span)
        plan = import_jobs.ImportPlan(
            job, 1, "players" if is_direct else "rows", top_count, first_timestamp_us
        )
        times = ", ".join(
            f"{quote_identifier(get_time_column(name))} AS {role}_us"
            for role, name in staged.dimensions.items()
        )
        has_times = _has_time_columns(staged.space, file, dimensions)
        ordered = OrderedRows(
            staged,
            handle,
            plan,
            f"SELECT player, {times} FROM {_build_read_sql(file)}" if has_times else None,
        )
        yield from _delete_checkpoints(view, plan)
        if is_direct:
            yield from fill_period(
                handle,
                view.get_read_period(),
                ordered,
                plan,
                [0] * options.shards,
                staged.timed,
                _ignore_progress,
            )
        positions = yield from import_jobs.read_checkpoints(handle, plan)
        yield from promoter.reserve_capacity(view, staged.rows)
        rows = _strip_event_times(ordered.iter_interleaved_rows(positions))
        yield from batches.load_internal_rows(
            view, rows, WriteMode("restore", copied=True), batches.LoadJob(plan.checkpoint_name, positions)
        )
        yield from _delete_checkpoints(view, plan)
    yield from import_jobs.restore_period_imports(handle, view.get_read_period(), imports)


def restore_assignments_file(file: Path, dimensions: Sequence[str], handle: BoardHandle) -> Op[None]:
    with open_workspace() as space:
        time_columns = list(map(get_time_column, dimensions)) * _has_time_columns(space, file, dimensions)
        columns = ", ".join(map(quote_identifier, ("player", *dimensions, *time_columns)))
        rows = space.sql.execute(f"SELECT {columns} FROM {_build_read_sql(file)}")
        while chunk := rows.fetchmany(10_000):
            labels = [encode_labels(dict(zip(dimensions, row[1:], strict=False))) for row in chunk]
            times = [
                {
                    name: x
                    for name, x in zip(dimensions, row[-len(dimensions) :], strict=True)
                    if x is not None
                }
                for row in (chunk if time_columns else ())
            ]
            yield from moves.import_assignments(handle, [row[0] for row in chunk], labels, times)


def _build_read_sql(file: Path) -> str:
    return f"read_parquet({quote_path(file)}, hive_partitioning = false)"


def _has_time_columns(space: Workspace, file: Path, dimensions: Sequence[str]) -> bool:
    """Return whether `file` has assignment times, which an archive of version 0.2.0 lacks."""
    columns = {name for name, *_ in space.sql.execute(f"DESCRIBE FROM {_build_read_sql(file)}").fetchall()}
    return bool(dimensions) and get_time_column(dimensions[0]) in columns


def _delete_checkpoints(view: BoardView, plan: import_jobs.ImportPlan) -> Op[list[int]]:
    """Delete the checkpoints of `plan`. They are valid for one run, as the next may omit other players."""
    fields = plan.checkpoint_name, plan.invalidation_field
    return view.handle.executor.execute_all(
        [
            build_command(period_shard.shard.slot, "HDEL", key, *fields, writes=True)
            for period_shard in period_states.get_period_shards(view.handle, view.get_read_period())
            for key in (period_shard.shard.metadata_key, period_shard.checkpoints_key)
        ]
    )


def _ignore_progress(_: int) -> None:
    pass


def _strip_event_times(chunks: Iterator[WriteRows]) -> Iterator[WriteRows]:
    """Remove the `times` column, so that event times are stored as timestamps but select no period.

    A `set` may have stored a timestamp that lies outside the record's period.
    """
    for rows in chunks:
        rows.columns.pop("times", None)
        yield rows
