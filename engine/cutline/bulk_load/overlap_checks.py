"""Checks each staged file against the files before it, and builds the error that describes an overlap."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cutline.bulk_load.file_versions import open_body
from cutline.bulk_load.import_sources import ImportedFile, ImportSource
from cutline.bulk_load.overlaps import Candidate, OverlapSearch, SketchIndex
from cutline.bulk_load.row_sequences import WINDOW_ROWS, Mask
from cutline.errors import ImportOverlap
from cutline.model.keywords import format_keyword
from cutline.model.values import to_datetime
from cutline.ops.core.import_history import HistoryEntry
from cutline.storage.import_records import FileRecord, FileVersion, RowSketch
from cutline_base.tables import format_count as format_count


class EarlierFile(NamedTuple):
    """A file of an earlier import, with its `entry`, or an earlier file of this import, with its `name`."""

    file: FileRecord
    entry: HistoryEntry | None
    name: str = ""


class OverlapFinding(NamedTuple):
    earlier: EarlierFile
    #: By index in the staged file, the shared rows. Unless `is_exact`, these are only some of them.
    rows: Mask
    is_exact: bool
    explanation: str = ""

    def is_settled(self, resumable_jobs: Collection[str]) -> bool:
        """Return whether the shared rows are counted, or will be before this import's new rows."""
        entry = self.earlier.entry
        return entry is None or entry.is_complete or entry.record.job in resumable_jobs


class OverlapChecker:
    def __init__(self, source: ImportSource, entries: Sequence[HistoryEntry]) -> None:
        self._source = source
        entries = sorted(entries, key=lambda entry: entry.record.started_us)
        stored = [
            EarlierFile(x, e) for e in entries if source.has_same_columns(e.record) for x in e.record.files
        ]
        self._unsketched = [each for each in stored if each.file.sketch is None]
        #: The files that have a sketch, in the order of their import. The staged files come last.
        self._earlier = [each for each in stored if each.file.sketch]
        self._stored_count = len(self._earlier)
        for file in source.files:
            record = FileRecord(file.version, [], (file.path,) if file.path else (), file.sketch)
            self._earlier.append(EarlierFile(record, None, file.staged.source.name))
        self._sketches = [each.file.sketch for each in self._earlier if each.file.sketch]
        self._last_by_path = {
            path: index
            for index, x in enumerate(self._earlier[: self._stored_count])
            for path in x.file.paths
        }
        #: The indexes in `_earlier` of the staged files that have been checked and have new rows.
        self._checked = list[int]()

    @cached_property
    def _index(self) -> SketchIndex:
        return SketchIndex(self._sketches, is_timed=self._source.staged.timed)

    def check_file(
        self, file_index: int, version_findings: list[OverlapFinding], counted: Mask
    ) -> list[OverlapFinding]:
        """Return the overlaps that involve rows outside `counted`, starting with `version_findings`."""
        file = self._source.files[file_index]
        is_uncounted = file.sequence.is_scored & ~counted
        if not is_uncounted.any():
            return [finding for finding in version_findings if finding.is_exact]
        findings = [*version_findings, *self._compare_unsketched(file)]
        if len(file.sequence) and self._stored_count + len(self._checked):
            findings += self._compare_sketches(file)
        self._checked.append(self._stored_count + file_index)
        exact = [x for x in findings if x.is_exact and (x.rows & is_uncounted).any()]
        for finding in exact:
            is_uncounted &= ~finding.rows
        # An edited file that was added again resembles its predecessor, but only in rows that are counted.
        inexact = [x for x in findings if not x.is_exact and self._has_open_rows(x, is_uncounted, file)]
        return exact + inexact

    @staticmethod
    def _has_open_rows(finding: OverlapFinding, is_uncounted: Mask, file: ImportedFile) -> bool:
        uncounted_count = int(np.count_nonzero(finding.rows & is_uncounted))
        if finding.earlier.file.version in file.earlier_versions or uncounted_count >= WINDOW_ROWS:
            return uncounted_count > 0
        return 2 * uncounted_count > int(np.count_nonzero(finding.rows))

    def _compare_unsketched(self, file: ImportedFile) -> Iterator[OverlapFinding]:
        """Compare with files that version 0.2 imported, of which only two digests are stored."""
        for earlier in self._unsketched:
            if earlier.file.version in file.similar_versions - file.earlier_versions.keys():
                rows = np.zeros(file.version.row_count, bool)
                rows[: earlier.file.version.row_count] = True
                yield OverlapFinding(
                    earlier, rows & file.sequence.is_scored, False, "Both start with the same bytes"
                )

    def _compare_sketches(self, file: ImportedFile) -> Iterator[OverlapFinding]:
        search, checked = OverlapSearch(self._index, file.sequence), set(self._checked)
        same_path = self._last_by_path.get(file.path or "")
        recent = {same_path, self._stored_count - 1, *self._checked[-1:]}
        found_versions: dict[FileVersion, int] = file.earlier_versions
        for index in sorted(search.select_sketches() | {x for x in recent if x is not None and x >= 0}):
            earlier, sketch = self._earlier[index], self._sketches[index]
            is_relevant = index in checked or (earlier.entry and earlier.file.version not in found_versions)
            if not is_relevant or not sketch.row_count:
                continue
            is_recent, has_paths = index in recent, file.path and earlier.file.paths
            may_be_same_file = index == same_path or (is_recent and not has_paths)
            candidate = Candidate(sketch, earlier.file.version.row_count, is_recent, may_be_same_file)
            overlap = search.find_overlap(index, candidate)
            if overlap and (
                overlap.has_same_events or not self._differs_in_other_columns(file, sketch, overlap.rows)
            ):
                yield OverlapFinding(earlier, overlap.rows & file.sequence.is_scored, overlap.is_exact)
                if overlap.fills_gaps:
                    yield from self._find_corrections(file, index, overlap.rows)

    def _differs_in_other_columns(self, file: ImportedFile, sketch: RowSketch, shared: Mask) -> bool:
        """Return whether a column that is not imported, such as a match id, shows that the rows differ."""
        if not sketch.layout or sketch.layout != file.sketch.layout:
            return False
        if sketch.is_distinctive and np.count_nonzero(shared) >= WINDOW_ROWS:
            return False
        with open_body(self._source.staged, file.staged) as body:
            return set(np.frombuffer(sketch.line_checksums, "<u4").tolist()).isdisjoint(body.hash_lines())

    def _find_corrections(
        self, file: ImportedFile, earlier_index: int, shared: Mask
    ) -> Iterator[OverlapFinding]:
        """Yield the later imports whose rows fill the gaps, as those of a corrected `skip_bad` file do."""
        sequence, row_span = file.sequence, self._earlier[earlier_index].file.version.row_count
        positions = np.flatnonzero(~shared[sequence.indexes] & (sequence.indexes < row_span))
        hashes = sequence.hashes[positions].astype("<u4")
        for index in range(earlier_index + 1, self._stored_count):
            sample = np.frombuffer(self._sketches[index].sample_hashes, "<u4")
            if len(sample) and np.isin(sample, hashes).all():
                rows = np.zeros(len(shared), bool)
                rows[sequence.indexes[positions[np.isin(hashes, sample)]]] = True
                yield OverlapFinding(
                    self._earlier[index], rows, rows.sum() == self._sketches[index].row_count
                )


def build_error(
    source: ImportSource, file: ImportedFile, finding: OverlapFinding, new_row_count: int | None
) -> ImportOverlap:
    """Build the error for `finding`. `new_row_count` is None if the uncounted rows are unknown."""
    entry, shared_count = finding.earlier.entry, int(finding.rows.sum())
    origin = f"{finding.earlier.name}, another file of this import"
    if entry:
        origin = f"the import of {to_datetime(entry.record.started_us):%Y-%m-%d %H:%M:%S} UTC"
        origin += f" in region {entry.record.region!r}" * bool(entry.record.region)
    location = file.staged.cells.locate_row(int(finding.rows.argmax()))
    sentences = [
        f"{file.staged.source.name} shares {'' if finding.is_exact else 'at least '}"
        f"{format_count(shared_count, 'row')}, from {location}, with {origin}",
        finding.explanation,
        "Nothing was written",
    ]
    if new_row_count == 0:
        sentences.append(f"It has no other rows to add. To skip it, pass {format_keyword('only_new', True)}")
    elif new_row_count is not None:
        new_rows = format_count(new_row_count, "row")
        sentences.append(
            f"To add only the {new_rows} not yet counted, pass {format_keyword('only_new', True)}"
        )
    elif finding.is_settled(()):
        sentences.append(
            f"The rows not yet counted cannot be determined, so {format_keyword('only_new', True)} does not "
            "apply: import them as a file of their own, or drop the period and import all its rows again"
        )
    elif entry and entry.record.is_transferred and not entry.has_plan:
        sentences.append(
            "That import was incomplete when its record came from another board or region. Complete it "
            "there, and relay, copy or restore the board again"
        )
    else:
        sentences.append(
            "That import is incomplete. Run it again with its own files and options first, or drop its "
            "periods and import all their rows again"
        )
    subject = "import this file by itself with" if len(source.files) > 1 else "pass"
    sentences.append(f"To add all its rows, shared ones included, {subject} {format_keyword('again', True)}")
    return ImportOverlap(". ".join(filter(None, sentences)), new_row_count)
