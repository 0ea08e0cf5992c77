"""Loads the batches of an import into a board that counts each row once, and keeps its history."""

from collections.abc import Callable

from msgspec.structs import replace

from cutline.bulk_load.import_batches import ImportBatch, ImportBatches, split_import
from cutline.bulk_load.import_sources import ImportSource
from cutline.bulk_load.loader import LoadResult, skip_imported_rows
from cutline.client.backend import get_backend
from cutline.client.blocking.database import Board
from cutline.errors import Conflict
from cutline.formats.staged_table import Staged
from cutline.model.options import Options
from cutline.ops.core import import_history
from cutline.ops.core.handle import BoardView
from cutline.ops.core.import_history import ImportHistory
from cutline.storage.import_records import ImportRecord
from cutline.transport.effects import Op

#: `bulk_load.loader.load_staged`, with the arguments that all batches share already bound.
type Loader = Callable[..., Op[LoadResult]]

_MAX_ATTEMPTS = 20


class BatchLoader:
    """Loads one import. The constructor writes nothing, and raises `ImportOverlap` if it must stop."""

    def __init__(
        self,
        staged: Staged,
        existing: Board | None,
        options: Options,
        period: str | None,
        now_us: int,
        *,
        again: bool,
        only_new: bool,
    ) -> None:
        self._staged, self._again, self._only_new = staged, again, only_new
        self._history = self._read_history(existing) if existing else ImportHistory(0, {})
        self._source = ImportSource(staged, options, period, now_us, self._history.entries.values())
        self._batches = self._split_import()

    @staticmethod
    def _read_history(board: Board) -> ImportHistory:
        driver, _, handle = get_backend(board)
        return driver.run(import_history.read_history(handle, with_periods=False))

    def _split_import(self) -> ImportBatches:
        return split_import(self._source, self._history.entries, again=self._again, only_new=self._only_new)

    def select_new_rows(self) -> Staged:
        """Return the rows that no earlier import has, which may be none. This redefines the view `staged`."""
        new = self._batches.new
        return self._select_rows(new) if new else self._staged.select_ranges([range(0)], "")

    def _select_rows(self, batch: ImportBatch) -> Staged:
        return self._staged.select_ranges(batch.ranges, batch.record.fingerprint)

    def load_batches(self, board: Board, load: Loader, *, empty: bool) -> LoadResult:
        """Load every batch. `empty` means that the new rows go to periods without players."""
        driver, view, handle = get_backend(board)
        loaded, new = LoadResult(), self._batches.new
        for batch in self._batches.earlier:
            record, rows = batch.record, self._select_rows(batch)
            if not batch.is_whole:
                loaded += driver.run(skip_imported_rows(handle, rows, record.job))
                continue
            # A job whose season has been removed has no period left to resume in.
            if import_history.get_scope(handle.calendar, record.selector):
                batch_result = driver.run(
                    load(BoardView(handle, record.selector), rows, job=record.job, empty=False)
                )
                entry = self._history.entries[record.job]
                if batch_result.applied or not record.is_complete or record != entry.record:
                    driver.run(import_history.save_record(handle, replace(record, is_complete=True)))
                loaded += batch_result
        if new:
            record, rows = replace(new.record, region=handle.definition.region or ""), self._select_rows(new)
            self._reserve_rows(board, record)
            loaded += driver.run(load(view, rows, job=record.job, empty=empty and not loaded.applied))
            driver.run(import_history.save_record(handle, replace(record, is_complete=True)))
        return loaded

    def _reserve_rows(self, board: Board, record: ImportRecord) -> None:
        """Store `record` before its first row. If two concurrent imports claim the same rows, one fails."""
        driver, _, handle = get_backend(board)
        for _ in range(_MAX_ATTEMPTS):
            if driver.run(import_history.save_record(handle, record, self._history.revision)):
                return
            known_jobs, self._history = self._history.entries.keys(), self._read_history(board)
            if self._history.entries.keys() - known_jobs:
                self._source.find_versions(self._history.entries.values())
                if self._split_import().new != self._batches.new:
                    break
        raise Conflict(f"another import has just begun on board {handle.name!r}. Run this one again")
