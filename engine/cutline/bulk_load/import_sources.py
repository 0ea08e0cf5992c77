"""What identifies an import: its files, the columns and filter with which it reads them, and its periods."""

from collections.abc import Collection, Iterable
from itertools import chain, islice
from typing import NamedTuple

from cutline.bulk_load import file_versions
from cutline.bulk_load.row_sequences import RowSequence, read_sequences
from cutline.formats.staged_table import Staged, StagedFile, compute_digest
from cutline.model.calendar import Calendar
from cutline.model.options import Options
from cutline.ops.core.import_history import HistoryEntry, get_scope
from cutline.storage.import_records import FileRecord, FileVersion, ImportRecord, RowSketch, hash_filter

_EDGE_LINES = 32


class ImportedFile(NamedTuple):
    staged: StagedFile
    sequence: RowSequence
    version: FileVersion
    sketch: RowSketch
    path: str | None
    #: The earlier versions that the file starts or ends with, and the row at which each starts.
    earlier_versions: dict[FileVersion, int]
    #: The earlier versions that start with the same bytes.
    similar_versions: set[FileVersion]


class ImportSource:
    def __init__(
        self,
        staged: Staged,
        options: Options,
        selector: str | None,
        now_us: int,
        history: Iterable[HistoryEntry],
    ) -> None:
        first = staged.files[0]
        columns = {
            role: first.cells.names[index].strip().casefold() if first.cells.names else index
            for role, index in first.indexes.items()
        }
        self.where = hash_filter(
            {str(columns.pop(role)): values for role, values in staged.spec.filters.items()}
        )
        self.staged = staged
        self._columns = columns
        self._selector = selector
        self._now_us = now_us
        self._score_columns = compute_digest(columns["player"], columns["score"])
        calendar = Calendar(options.periods, options.timezone)
        self._scope, self._entry_count = get_scope(calendar, selector), len(options.periods)
        self._is_named = selector is not None and not calendar.is_alias(selector)
        #: The periods of all rows, if they do not depend on event times.
        self._periods = None if staged.timed else calendar.get_periods_at(now_us, selector)
        if selector is not None and self._is_named:
            self._periods = (selector,)
        self._sequences = read_sequences(staged, skip_zeros=options.track)
        self.find_versions(history)

    def find_versions(self, history: Iterable[HistoryEntry]) -> None:
        """Set `files`, with the versions of `history` that each contains."""
        known = {file.version for entry in history for file in entry.record.files}
        pairs = zip(self.staged.files, self._sequences, strict=True)
        self.files = [self._describe_file(file, sequence, known) for file, sequence in pairs]

    def _describe_file(
        self, file: StagedFile, sequence: RowSequence, known: Collection[FileVersion]
    ) -> ImportedFile:
        layout = file_versions.hash_layout(file)
        with file_versions.open_body(self.staged, file) as body:
            edges = (islice(body.hash_lines(reverse=x), _EDGE_LINES) for x in (False, True) if layout)
            sketch = sequence.build_sketch(layout, list(chain.from_iterable(edges)))
            found, similar = body.find_versions(known), set(filter(body.has_same_head, known))
        return ImportedFile(
            file, sequence, body.version, sketch, file_versions.hash_path(file), found, similar
        )

    def may_share_rows(self, record: ImportRecord) -> bool:
        """Return whether a row that both imports read would count twice, which needs a shared period."""
        if any(not set(x) & set(self.where.get(column, x)) for column, x in record.where.items()):
            return False
        if self._is_named and record.periods is not None:
            return self._selector in record.periods
        return self._selector is None or not set(self._scope).isdisjoint(record.scope)

    def has_same_columns(self, record: ImportRecord) -> bool:
        # Version 0.2 hashed the period together with the columns.
        periods = {None, record.selector, *(record.periods or ())}
        return any(record.columns == compute_digest(self._columns, period) for period in periods)

    def has_same_scores(self, record: ImportRecord) -> bool:
        return record.score_columns == self._score_columns or self.has_same_columns(record)

    def get_omitted_scope(self, record: ImportRecord) -> list[str]:
        """Return the kinds of period that this import writes to, and that `record` omitted."""
        if record.is_whole_board or self._selector is not None:
            return []
        return [name for name in self._scope if name not in record.scope]

    def has_disjoint_scope(self, record: ImportRecord) -> bool:
        """Return whether this import's `period` selects only kinds that `record` did not write to."""
        return self._selector is not None and set(self._scope).isdisjoint(record.scope)

    def is_dropped(self, entry: HistoryEntry) -> bool:
        """Return whether the job wrote to this import's periods, and no period contains its rows any more."""
        periods = entry.record.periods
        is_same_target = not periods or not self._periods or not set(periods).isdisjoint(self._periods)
        return entry.is_void and not entry.holding_periods and is_same_target

    def build_record(self, fingerprint: str, row_count: int, files: list[FileRecord]) -> ImportRecord:
        period = self._periods[0] if self._periods and self._selector else self._selector
        return ImportRecord(
            job=f"{fingerprint}:{period}",
            row_count=row_count,
            files=files,
            columns=compute_digest(self._columns, None),
            score_columns=self._score_columns,
            where=self.where,
            selector=self._selector,
            scope=self._scope,
            is_whole_board=len(self._scope) == self._entry_count,
            periods=self._periods,
            started_us=self._now_us,
        )
