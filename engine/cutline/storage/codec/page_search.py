"""The vectorised form of `find_record` (see pages.py), which searches one page for each of many players."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.storage.codec.byte_columns import Buffer, Integers, view_windows
from cutline.storage.codec.pages import RUN_HEADER_BYTES, TEMPLATE_MARKER

_DOUBLE_TAG = 8


class SearchResult(NamedTuple):
    """Columns with one value per player.

    A row that is neither found nor appendable is undecided. That covers a suffix whose first occurrence is
    not the player's entry, a new player whose template is not the page's last, and a damaged page.
    """

    #: The concatenated pages.
    data: bytes
    is_found: NDArray[np.bool]
    #: Whether the player is absent, and a run for them can follow the page's last block.
    is_appendable: NDArray[np.bool]
    #: The offset in the page of the entry, or of the padding if the row is appendable.
    offsets: Integers
    padding_bytes: Integers
    #: Offsets in `data` of the record's tag, and of the start and the end of its payload.
    tag_offsets: Integers
    payload_starts: Integers
    payload_ends: Integers

    def decode_sort_values(self) -> NDArray[np.float64]:
        """Return each found player's sort value as `decode_sort_value` does, and infinity for the others."""
        buffer = np.frombuffer(self.data, np.uint8)
        tags = (buffer[self.tag_offsets] & 15).astype(np.int64)
        words = view_windows(buffer, "<i8")[self.payload_starts]
        unused_bits = 64 - 8 * np.where(tags > _DOUBLE_TAG, tags - _DOUBLE_TAG, tags)
        numbers = (words << unused_bits >> unused_bits) / np.where(tags > _DOUBLE_TAG, 1000, 1)
        sort_values: NDArray[np.float64] = np.where(tags == _DOUBLE_TAG, words.view("<f8"), numbers)
        sort_values[~self.is_found] = np.inf
        return sort_values

    def list_entries(self, rows: Integers) -> tuple[list[int], list[bytes | int]]:
        """Return the offset of each of `rows` (0 if undecided), and its record or its `padding_bytes`."""
        data, columns = self.data, (self.tag_offsets, self.payload_starts, self.payload_ends)
        records = [
            data[tag : tag + 1] + data[start:end] if is_found else padding_bytes
            for is_found, padding_bytes, tag, start, end in zip(
                *(column[rows].tolist() for column in (self.is_found, self.padding_bytes, *columns)),
                strict=True,
            )
        ]
        return (self.offsets * (self.is_found | self.is_appendable))[rows].tolist(), records


def search_pages(
    pages: Sequence[bytes], page_indexes: Sequence[int], templates: Sequence[bytes], suffixes: Sequence[bytes]
) -> SearchResult:
    """Search `pages[page_indexes[i]]` for the player with `templates[i]` and `suffixes[i]`, for each i."""
    # The extra bytes keep a read of a header or of a sort value inside the buffer.
    data, row_count = b"".join([*pages, bytes(8)]), len(page_indexes)
    buffer, indexes = np.frombuffer(data, np.uint8), np.array(page_indexes)
    page_bytes = np.fromiter(map(len, pages), np.int64, len(pages))
    ends = page_bytes.cumsum()[indexes]
    starts = ends - page_bytes[indexes]
    row_pages = map(pages.__getitem__, page_indexes)
    matches = np.fromiter(map(bytes.find, row_pages, suffixes, strict=True), np.int64, row_count)
    blocks, template_blocks = _walk_blocks(buffer, starts, np.where(matches < 0, ends, starts + matches))
    has_template = (
        (buffer[template_blocks] == TEMPLATE_MARKER)
        & (buffer[template_blocks + 1] == np.fromiter(map(len, templates), np.int64, row_count))
        & np.fromiter(
            map(data.startswith, templates, (template_blocks + 2).tolist(), strict=True), np.bool, row_count
        )
        & (template_blocks < blocks)
    )
    counts, suffix_bytes = buffer[blocks].astype(np.int64), buffer[blocks + 1].astype(np.int64) + 1
    widths, first_entries, entries = (
        suffix_bytes + buffer[blocks + 3],
        blocks + RUN_HEADER_BYTES,
        starts + matches,
    )
    is_found = (
        has_template
        & (counts % TEMPLATE_MARKER > 0)
        & (suffix_bytes == np.fromiter(map(len, suffixes), np.int64, row_count))
        & (entries >= first_entries)
        & ((entries - first_entries) % widths == 0)
        & (first_entries + counts * widths <= ends)
    )
    return SearchResult(
        data,
        is_found,
        has_template & (matches < 0) & (counts == 0),
        np.where(is_found, matches, blocks - starts),
        ends - blocks,
        blocks + 2,
        (entries + suffix_bytes) * is_found,
        entries + widths,
    )


def _walk_blocks(buffer: Buffer, starts: Integers, targets: Integers) -> tuple[Integers, Integers]:
    """Return the offset of the block or padding that contains each target, and of the last template block."""
    blocks, template_blocks = starts.copy(), starts.copy()
    rows, headers = np.arange(len(starts)), view_windows(buffer, "<u4")
    while len(rows):
        offsets = blocks[rows]
        counts, lengths, _, payload_bytes = headers[offsets].view(np.uint8).reshape(-1, 4).T.astype(np.int64)
        is_template = counts == TEMPLATE_MARKER
        template_blocks[rows[is_template]] = offsets[is_template]
        offsets += np.where(
            is_template, 2 + lengths, RUN_HEADER_BYTES + counts * (lengths + 1 + payload_bytes)
        )
        is_before_target = (counts > 0) & (offsets <= targets[rows])
        rows = rows[is_before_target]
        blocks[rows] = offsets[is_before_target]
    return blocks, template_blocks
