"""Splits an import into the batches that a board has already received and the one that is new.

A *batch* is the rows of one job. An earlier batch is recognised where a file starts or ends with the bytes
of an earlier file, and that is no coincidence. It is loaded again as its own job, which skips it if it is
complete and resumes it otherwise. Any other overlap raises `ImportOverlap`.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from cutline.bulk_load.file_versions import TRUNCATED
from cutline.bulk_load.import_sources import ImportedFile, ImportSource
from cutline.bulk_load.overlap_checks import EarlierFile, OverlapChecker, OverlapFinding, build_error
from cutline.bulk_load.row_sequences import Mask, find_ranges
from cutline.formats.staged_table import compute_digest
from cutline.model.keywords import format_keyword
from cutline.ops.core.import_history import Entries, HistoryEntry
from cutline.storage.import_records import FileRecord, FileVersion, ImportRecord

_TRUNCATED_DOUBT = (
    "That import read only a part of the last of them, which was still being written. Correct that "
    "player's score, and import the later rows as a file of their own"
)
_OTHER_VALUES_DOUBT = (
    "That import had options that read other values from them. To replace those values, drop the period "
    "and import the file again"
)


class ImportBatch(NamedTuple):
    record: ImportRecord
    #: Its rows among those of all staged files.
    ranges: list[range]
    #: Whether the staged files have all its rows.
    is_whole: bool = True


class ImportBatches(NamedTuple):
    earlier: list[ImportBatch]
    new: ImportBatch | None


class _Match(NamedTuple):
    """Where a file of an earlier import lies in a staged file."""

    file_index: int
    start_row: int
    earlier: FileRecord
    #: Why the match does not prove that the staged file is the earlier one, if it does not.
    doubt: str


def split_import(source: ImportSource, entries: Entries, *, again: bool, only_new: bool) -> ImportBatches:
    splitter = _Splitter(source, entries, only_new)
    return ImportBatches([] if again else splitter.find_earlier_batches(), splitter.build_new_batch())


class _Splitter:
    def __init__(self, source: ImportSource, entries: Entries, only_new: bool) -> None:
        self._source = source
        self._files = source.files
        self._entries = entries
        self._only_new = only_new
        #: For each file, the rows that a batch has, and all those that the board has counted.
        self._batched = [np.zeros(file.version.row_count, bool) for file in self._files]
        self._counted = [mask.copy() for mask in self._batched]
        self._locations = defaultdict[FileVersion, list[tuple[int, int]]](list)
        for index, file in enumerate(self._files):
            for version, start_row in ({file.version: 0} | file.earlier_versions).items():
                self._locations[version].append((index, start_row))
        same_columns = [entry for entry in entries.values() if source.has_same_columns(entry.record)]
        #: By file version, the kinds of period that complete jobs have written it to.
        self._scopes = defaultdict[FileVersion, set[str]](set)
        for record in (x.record for x in same_columns if x.is_complete and x.record.where == source.where):
            for earlier in record.files:
                self._scopes[earlier.version].update(record.scope)
        #: The jobs that wrote rows of the staged files only to other kinds of period than this import does.
        self._disjoint_jobs = [
            (entry.record, self._get_slices(list(self._find_matches(entry.record))))
            for entry in same_columns
            if source.has_disjoint_scope(entry.record)
        ]

    def find_earlier_batches(self) -> list[ImportBatch]:
        source = self._source
        entries = [self._add_files(x) for x in self._entries.values() if source.may_share_rows(x.record)]
        entries = [entry for entry in entries if source.has_same_scores(entry.record)]
        # A file that was added again on purpose is one large batch, which replaces the smaller ones in it.
        entries.sort(key=lambda entry: (source.is_dropped(entry), -(entry.record.row_count or 0)))
        matched = [(entry, list(self._find_matches(entry.record))) for entry in entries]
        batches = [self._claim_batch(entry, [x for x in found if not x.doubt]) for entry, found in matched]
        for entry, matches in matched:
            for match in (x for x in matches if not x.doubt and not source.is_dropped(entry)):
                if self._is_read_alike(entry.record, match):
                    self._count_version(entry, match)
        findings = list[tuple[int, OverlapFinding]]()
        for entry, matches in matched:
            uncounted = [
                x for x in matches if (self._get_rows(entry.record, x) & ~self._counted[x.file_index]).any()
            ]
            if uncounted and not source.is_dropped(entry):
                findings += [(x.file_index, self._build_finding(entry, x)) for x in uncounted]
                if self._only_new:
                    batches.append(self._claim_batch(entry, uncounted))
        resumable = {batch.record.job for batch in batches if batch and batch.is_whole}
        self._resolve_overlaps([x for x in entries if not source.is_dropped(x)], findings, resumable)
        return sorted(filter(None, batches), key=lambda batch: batch.ranges[0].start)

    def _add_files(self, entry: HistoryEntry) -> HistoryEntry:
        """Complete a record of version 0.2 from the staged file that has its fingerprint."""
        record = entry.record
        if any(file.sketch for file in record.files):
            return entry
        for file in (x for x in self._files if x.staged.fingerprint == record.fingerprint):
            paths, span = (file.path,) if file.path else (), file.version.row_count
            files = [FileRecord(file.version, [(0, span)], paths, file.sketch)]
            rebuilt = self._source.build_record(record.fingerprint, int(file.sequence.is_scored.sum()), files)
            fields = {
                x: getattr(rebuilt, x) for x in ("row_count", "files", "columns", "score_columns", "where")
            }
            return replace(entry, record=replace(record, **fields))
        return self._add_sketches(entry)

    def _add_sketches(self, entry: HistoryEntry) -> HistoryEntry:
        """Add row sketches to a version 0.2 record of a grown file or of several files."""
        record, source = entry.record, self._source
        matches = list(self._find_matches(record))
        is_unchanged = [x.earlier for x in matches] == record.files and all(
            self._files[x.file_index].version == x.earlier.version for x in matches
        )
        if not (is_unchanged and source.has_same_columns(record) and record.where == source.where):
            return entry
        if self._count_scored(matches) != record.row_count:
            return entry
        pairs = [(match.earlier, self._files[match.file_index]) for match in matches]
        files = [replace(x, paths=(file.path,) if file.path else (), sketch=file.sketch) for x, file in pairs]
        return replace(entry, record=replace(record, files=files))

    def _find_matches(self, record: ImportRecord) -> Iterator[_Match]:
        for earlier in record.files:
            locations = self._locations.get(earlier.version, []) if earlier.version.row_count else []
            # Of several files that have these bytes, only one continues the earlier file.
            locations = sorted(locations, key=lambda x: self._files[x[0]].path not in earlier.paths)
            for number, (index, start_row) in enumerate(locations):
                file = self._files[index]
                if start_row != TRUNCATED:
                    doubt = self._get_doubt(record, earlier, file, number > 0)
                    if not doubt and not self._has_same_values(_Match(index, start_row, earlier, "")):
                        doubt = _OTHER_VALUES_DOUBT
                    yield _Match(index, start_row, earlier, doubt)
                elif earlier.version.row_count > 1:
                    yield _Match(index, 0, earlier, _TRUNCATED_DOUBT)

    def _get_doubt(
        self, record: ImportRecord, earlier: FileRecord, file: ImportedFile, is_second: bool
    ) -> str:
        if not self._source.has_same_columns(record):
            return "That import read another time or tiebreak column"
        if record.where != self._source.where:
            return "That import had another filter"
        if omitted := [
            x for x in self._source.get_omitted_scope(record) if x not in self._scopes[earlier.version]
        ]:
            return (
                f"That import wrote only to {', '.join(record.scope)}. To add those rows to "
                f"{', '.join(omitted)} too, import the file once for each kind of period, as with "
                f"{format_keyword('period', omitted[0])}"
            )
        if file.path in earlier.paths:
            return ""
        if is_second:
            return "Another file of this import has them too"
        is_retry = file.version == earlier.version and not (file.path and earlier.paths)
        if is_retry or earlier.sketch is None or earlier.sketch.is_distinctive:
            return ""
        return "Its path does not show that it is the same file, and rows like these can recur in another"

    def _has_same_values(self, match: _Match) -> bool:
        """False if the same rows have a score as before, but options such as `values` read them otherwise."""
        sketch, sequence = match.earlier.sketch, self._files[match.file_index].sequence
        start, stop = match.start_row, match.start_row + match.earlier.version.row_count
        if sketch is None or sketch.gaps != find_ranges(~sequence.is_scored[start:stop]):
            return True
        return sequence.get_checksum(start, stop) == sketch.checksum

    def _get_rows(self, record: ImportRecord, match: _Match) -> Mask:
        """Return the scored rows of the staged file that lie in the earlier version.

        This excludes the rows that `record` skipped for a job that did not write to this import's periods.
        """
        is_scored = self._files[match.file_index].sequence.is_scored
        rows = slice(match.start_row, match.start_row + match.earlier.version.row_count)
        mask = np.zeros(len(is_scored), bool)
        mask[rows] = is_scored[rows]
        for other, slices in self._disjoint_jobs:
            if other.started_us <= record.started_us and not set(other.scope).isdisjoint(record.scope):
                for rows in (rows for index, rows in slices if index == match.file_index):
                    mask[rows] = False
        for _, rows in self._get_slices([match]):
            mask[rows] = is_scored[rows]
        return mask

    def _get_earlier_rows(self, record: ImportRecord, match: _Match) -> Mask | None:
        """Return the rows that had a score in the earlier import. None if its record does not show them."""
        mask, sketch = self._get_rows(record, match), match.earlier.sketch
        if match.doubt == _TRUNCATED_DOUBT:
            return None
        if sketch is None or sketch.gaps is None:
            return mask if record.where == self._source.where and self._is_read_alike(record, match) else None
        for start, stop in sketch.gaps:
            mask[match.start_row + start : match.start_row + stop] = False
        return mask

    def _is_read_alike(self, record: ImportRecord, match: _Match) -> bool:
        """Return whether the same bytes parse to the same rows again.

        Options such as `values` affect that.
        """
        sketch, sequence = match.earlier.sketch, self._files[match.file_index].sequence
        if sketch is None:
            return len(record.files) > 1 or self._count_scored([match]) == record.row_count
        bounds = match.start_row, match.start_row + match.earlier.version.row_count
        if any(sequence.is_scored[bounds[0] + x : bounds[0] + y].any() for x, y in sketch.gaps or ()):
            return False
        return int(np.diff(np.searchsorted(sequence.indexes, bounds))[0]) == sketch.row_count

    def _get_slices(self, matches: list[_Match]) -> list[tuple[int, slice]]:
        return [
            (match.file_index, slice(match.start_row + start, match.start_row + stop))
            for match in matches
            for start, stop in match.earlier.ranges
        ]

    def _count_scored(self, matches: list[_Match]) -> int:
        slices = self._get_slices(matches)
        return sum(int(self._files[index].sequence.is_scored[rows].sum()) for index, rows in slices)

    def _claim_batch(self, entry: HistoryEntry, matches: list[_Match]) -> ImportBatch | None:
        """Claim and return the job's batch.

        None if another batch has its rows or they now parse differently.
        """
        record, is_dropped = entry.record, self._source.is_dropped(entry)
        if not self._source.has_same_columns(record) or record.where != self._source.where:
            return None
        firsts = {id(x.earlier): x for x in reversed(matches) if x.doubt != _TRUNCATED_DOUBT}
        matches = [firsts[id(file)] for file in record.files if id(file) in firsts]
        slices, is_whole = self._get_slices(matches), len(matches) == len(record.files)
        if not slices or any(self._batched[index][rows].any() for index, rows in slices):
            return None
        if (is_whole and self._count_scored(matches) != record.row_count) or (is_dropped and not is_whole):
            return None
        if record.is_transferred and not entry.has_plan:
            return None
        for index, rows in slices:
            self._batched[index][rows] = self._counted[index][rows] = True
        offsets = [(self._files[index].staged.first_row, rows) for index, rows in slices]
        return ImportBatch(record, [range(first + x.start, first + x.stop) for first, x in offsets], is_whole)

    def _count_version(self, entry: HistoryEntry, match: _Match) -> None:
        """Mark the matched rows as counted, except the job's own rows if it is incomplete.

        A job starts only after other jobs have counted the rest of its file.
        """
        mask = self._get_rows(entry.record, match)
        for _, rows in () if entry.is_complete else self._get_slices([match]):
            mask[rows] = False
        self._counted[match.file_index] |= mask

    def _build_finding(self, entry: HistoryEntry, match: _Match) -> OverlapFinding:
        rows = self._get_earlier_rows(entry.record, match)
        earlier = EarlierFile(match.earlier, entry)
        if rows is None:
            return OverlapFinding(earlier, self._get_rows(entry.record, match), False, match.doubt)
        return OverlapFinding(earlier, rows, True, match.doubt)

    def _resolve_overlaps(
        self,
        entries: list[HistoryEntry],
        version_findings: list[tuple[int, OverlapFinding]],
        resumable: set[str],
    ) -> None:
        """Mark the shared rows as counted if `only_new` is set and they are known. Otherwise raise."""
        checker, by_file = OverlapChecker(self._source, entries), defaultdict[int, list[OverlapFinding]](list)
        for index, finding in version_findings:
            by_file[index].append(finding)
        for index, (file, counted) in enumerate(zip(self._files, self._counted, strict=True)):
            if not (findings := checker.check_file(index, by_file[index], counted)):
                continue
            blocker = next((x for x in findings if not x.is_exact or not x.is_settled(resumable)), None)
            for finding in findings if blocker is None else ():
                counted |= finding.rows
            if blocker or not self._only_new:
                new_count = None if blocker else int((file.sequence.is_scored & ~counted).sum())
                raise build_error(self._source, file, blocker or findings[0], new_count)

    def build_new_batch(self) -> ImportBatch | None:
        ranges = list[range]()
        files = list[tuple[ImportedFile, FileRecord]]()
        row_count = 0
        is_whole = True
        for file, counted in zip(self._files, self._counted, strict=True):
            is_whole &= not counted.any()
            if new_count := int((file.sequence.is_scored & ~counted).sum()):
                new_ranges = file.sequence.find_uncounted_ranges(counted)
                files.append((file, FileRecord(file.version, new_ranges, (), file.sketch)))
                ranges += [range(file.staged.first_row + x, file.staged.first_row + y) for x, y in new_ranges]
                row_count += new_count
        if not row_count:
            return None
        fingerprint = self._source.staged.fingerprint
        record = self._source.build_record(
            fingerprint if is_whole else compute_digest(fingerprint, ranges), row_count, []
        )
        # The same bytes may have been added under another path before, as the same job.
        previous = self._entries[record.job].record.files if record.job in self._entries else []
        paths = {file.version: file.paths for file in previous}
        records = [
            replace(
                file_record,
                paths=tuple(sorted({*paths.get(file_record.version, ()), *filter(None, [file.path])})),
            )
            for file, file_record in files
        ]
        return ImportBatch(replace(record, files=records), ranges)
