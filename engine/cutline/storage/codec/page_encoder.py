"""Builds whole pages from columns: the vectorised form of `encode_page`. pages.py describes the format."""

import numpy as np

from cutline.storage.codec.byte_columns import ByteColumn, Integers, iter_groups, view_windows
from cutline.storage.codec.id_packer import PackedIdColumns, pack_id_column
from cutline.storage.codec.pages import MAX_RUN_ENTRIES, RUN_HEADER_BYTES, TEMPLATE_MARKER, get_padded_size

#: A template block starts with the marker, the template's length and its kind.
_TEMPLATE_HEADER_BYTES = 3
#: A run's header has three bytes of layout after its count.
_LAYOUT_BITS = 24


def encode_pages(page_indexes: Integers, encoded_ids: ByteColumn, records: ByteColumn) -> list[bytes]:
    """Return the padded pages in which player `i` is in page `page_indexes[i]`.

    The players can be in any order. Every page index from 0 to the highest must occur.
    """
    packed = pack_id_column(encoded_ids)
    template_numbers = _number_templates(packed)
    tags = records.buffer[records.starts].astype(np.int64)
    layouts = (packed.suffixes.lengths - 1) | tags << 8 | (records.lengths - 1) << 16
    keys = (page_indexes * (template_numbers.max() + 1) + template_numbers) << _LAYOUT_BITS | layouts
    order = np.argsort(keys, kind="stable")
    keys, suffixes, records = keys[order], packed.suffixes[order], records[order]

    run_starts = _find_run_starts(keys)
    run_rows, entry_counts = order[run_starts], np.diff(run_starts, append=len(keys))
    has_template = np.diff(keys[run_starts] >> _LAYOUT_BITS, prepend=-1) != 0
    prefixes = packed.prefixes[run_rows]
    header_sizes = has_template * (_TEMPLATE_HEADER_BYTES + prefixes.lengths) + RUN_HEADER_BYTES
    entry_widths = suffixes.lengths[run_starts] + records.lengths[run_starts] - 1
    run_sizes = header_sizes + entry_counts * entry_widths

    run_pages = page_indexes[run_rows]
    used_sizes = np.bincount(run_pages, run_sizes).astype(np.int64)
    page_sizes = np.fromiter(map(get_padded_size, used_sizes.tolist()), np.int64)
    run_offsets = _get_offsets(run_sizes) + _get_offsets(page_sizes - used_sizes)[run_pages]
    output = np.zeros(page_sizes.sum(), np.uint8)

    template_offsets, prefixes = run_offsets[has_template], prefixes[np.flatnonzero(has_template)]
    output[template_offsets] = TEMPLATE_MARKER
    output[template_offsets + 1] = prefixes.lengths + 1
    output[template_offsets + 2] = packed.kinds[run_rows[has_template]]
    prefixes.copy_to(output, template_offsets + _TEMPLATE_HEADER_BYTES)
    first_offsets = run_offsets + header_sizes
    view_windows(output, "<u4")[first_offsets - RUN_HEADER_BYTES] = entry_counts | layouts[run_rows] << 8

    offsets = (first_offsets - run_starts * entry_widths).repeat(entry_counts)
    offsets += np.arange(len(keys)) * entry_widths.repeat(entry_counts)
    suffixes.copy_to(output, offsets)
    payloads = ByteColumn(records.buffer, records.starts + 1, records.lengths - 1)
    payloads.copy_to(output, offsets + suffixes.lengths)
    return ByteColumn(output, _get_offsets(page_sizes), page_sizes).to_list()


def _get_offsets(sizes: Integers) -> Integers:
    return np.cumsum(sizes) - sizes


def _number_templates(packed: PackedIdColumns) -> Integers:
    """Return a number for each row, which two rows share exactly if they have the same template."""
    numbers, prefix_count = np.zeros(len(packed.kinds), np.int64), 1
    for length, rows in iter_groups(packed.prefixes.lengths):
        if length:
            prefixes = packed.prefixes.get_prefixes(rows, length)
            is_uniform = prefixes.tobytes() == prefixes[0].tobytes() * len(rows)
            indexes = 0 if is_uniform else np.unique(prefixes, return_inverse=True)[1]
            numbers[rows] = prefix_count + indexes
            prefix_count += int(np.max(indexes)) + 1
    return numbers * (int(packed.kinds.max()) + 1) + packed.kinds


def _find_run_starts(keys: Integers) -> Integers:
    """Return the indexes at which the ascending `keys` change, or a run has reached its maximum length."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    run_counts = -(-np.diff(starts, append=len(keys)) // MAX_RUN_ENTRIES)
    run_indexes = np.arange(run_counts.sum()) - _get_offsets(run_counts).repeat(run_counts)
    return starts.repeat(run_counts) + run_indexes * MAX_RUN_ENTRIES
