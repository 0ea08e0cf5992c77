"""The vectorised form of `pack_id` (see packed_ids.py), with the same result for every encoded id.

Ids of equal length are processed together, as a matrix of `characters` that has a row for each position and
a column for each id.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.storage.codec import packed_ids
from cutline.storage.codec.byte_columns import Buffer, ByteColumn, iter_groups
from cutline.storage.codec.packed_ids import MAX_PREFIX_BYTES, MIN_DECIMAL_BYTES, MIN_SUFFIX_DIGITS

type _Mask = NDArray[np.bool]

_TEXT, _DECIMAL, _LOWER_HEX, _UPPER_HEX, _UUID_TEXT = (
    packed_ids.TEXT + packed_ids.DECIMAL + packed_ids.LOWER_HEX + packed_ids.UPPER_HEX + packed_ids.UUID_TEXT
)
_MIN_HEX_DIGITS, _MAX_DECIMAL_DIGITS, _UUID_CHARACTERS = 12, 20, 36
_IS_UUID_DASH = np.isin(np.arange(_UUID_CHARACTERS), (8, 13, 18, 23))


class PackedIdColumns(NamedTuple):
    """The template of row `i` is the byte `kinds[i]` followed by `prefixes[i]`."""

    kinds: Buffer
    prefixes: ByteColumn
    suffixes: ByteColumn


def pack_id_column(encoded_ids: ByteColumn) -> PackedIdColumns:
    """Return the templates and the suffixes of `encoded_ids`."""
    row_count = len(encoded_ids)
    kinds = np.empty(row_count, np.uint8)
    prefix_lengths, suffix_starts, suffix_lengths = np.empty((3, row_count), np.int64)
    # A text suffix stays in the buffer of the ids. The others are appended to it.
    buffers, buffer_bytes = [encoded_ids.buffer], len(encoded_ids.buffer)
    for length, rows in iter_groups(encoded_ids.lengths):
        characters = encoded_ids.get_prefixes(rows, length).view(np.uint8).reshape(-1, length).T.copy()
        group_kinds, splits = _classify_ids(characters)
        kinds[rows], prefix_lengths[rows] = group_kinds, splits
        for kind, columns in iter_groups(group_kinds):
            selected, selected_splits = rows[columns], splits[columns]
            if kind == _TEXT:
                suffix_starts[selected] = encoded_ids.starts[selected] + selected_splits
                suffix_lengths[selected] = length - selected_splits
                continue
            tails = characters[selected_splits.min() :].take(columns, axis=1)
            matrix, widths = _parse_suffixes(kind, tails, length - selected_splits)
            suffix_starts[selected] = buffer_bytes + np.arange(1, len(matrix) + 1) * matrix.shape[1] - widths
            suffix_lengths[selected] = widths
            buffers.append(matrix.ravel())
            buffer_bytes += matrix.size
    return PackedIdColumns(
        kinds,
        ByteColumn(encoded_ids.buffer, encoded_ids.starts, prefix_lengths),
        ByteColumn(np.concatenate(buffers), suffix_starts, suffix_lengths),
    )


def _is_between(characters: Buffer, first: str, last: str) -> _Mask:
    # The subtraction wraps around for a smaller character.
    return characters - ord(first) <= ord(last) - ord(first)


def _get_positions(length: int) -> NDArray[np.int16]:
    return np.arange(length, dtype=np.int16)[:, None]


def _find_end(mask: _Mask) -> Any:
    """Return, for each column, the position after its last true value, or 0."""
    return (mask * (_get_positions(len(mask)) + 1)).max(axis=0, initial=0)


def _classify_ids(characters: Buffer) -> tuple[Any, Any]:
    """Return each id's kind and the length of its prefix. Each step overrides the ones before it."""
    length, id_count = characters.shape
    head = characters[: min(length - 1, MAX_PREFIX_BYTES)]
    splits = _find_end((head == ord(":")) | (head == ord("/")) | (head == ord("|")))
    kinds = np.full(id_count, _TEXT, np.uint8)

    def assign_kind(is_match: _Mask, kind: int, prefix_lengths: Any) -> None:
        np.copyto(kinds, kind, where=is_match)
        np.copyto(splits, prefix_lengths, where=is_match)

    is_digit = _is_between(characters, "0", "9")
    digits_start = _find_end(~is_digit)
    digit_count = length - digits_start
    is_decimal = (digit_count >= MIN_SUFFIX_DIGITS) | (digits_start == 0)
    if is_decimal.any():
        number_start, is_in_range = _find_numbers(characters, digits_start)
        assign_kind(is_decimal & is_in_range & (number_start <= MAX_PREFIX_BYTES), _DECIMAL, number_start)
    if length >= _MIN_HEX_DIGITS:
        is_lower_hex = is_digit | _is_between(characters, "a", "f")
        is_upper_hex = is_digit | _is_between(characters, "A", "F")
        follows_hex_letter = (digits_start > 0) & (_find_end(~(is_lower_hex | is_upper_hex)) < digits_start)
        may_be_hex = ~is_decimal | (digit_count > _MAX_DECIMAL_DIGITS) | follows_hex_letter
        may_be_hex |= (digits_start > 0) & (digit_count == _MIN_HEX_DIGITS)
        if may_be_hex.any():
            hex_start = _find_end(~(is_digit | _is_between(characters | 0x20, "a", "z")))
            hex_start[(hex_start == 0) & (characters[0] == ord("0")) & (characters[1] == ord("x"))] = 2
            is_hex = may_be_hex & (length - hex_start >= _MIN_HEX_DIGITS) & ((length - hex_start) & 1 == 0)
            assign_kind(is_hex & (_find_end(~is_upper_hex) <= hex_start), _UPPER_HEX, hex_start)
            assign_kind(is_hex & (_find_end(~is_lower_hex) <= hex_start), _LOWER_HEX, hex_start)
        if length > _UUID_CHARACTERS:
            has_dashes = (characters[-_UUID_CHARACTERS:][_IS_UUID_DASH] == ord("-")).all(axis=0)
            has_digits = is_lower_hex[-_UUID_CHARACTERS:][~_IS_UUID_DASH].all(axis=0)
            assign_kind(may_be_hex & has_dashes & has_digits, _UUID_TEXT, length - _UUID_CHARACTERS)
    assign_kind(characters[0] >= 0xFE, _TEXT, 1)
    return kinds, splits


def _find_numbers(characters: Buffer, digits_start: Any) -> tuple[Any, _Mask]:
    """Return where each trailing number starts without its leading zeros, and whether it fits in 64 bits."""
    length = len(characters)
    is_significant = (characters != ord("0")) & (_get_positions(length) >= digits_start)
    digit_count = np.maximum(_find_end(is_significant[::-1]), 1)
    is_in_range = digit_count < _MAX_DECIMAL_DIGITS
    if len(longest := np.flatnonzero(digit_count == _MAX_DECIMAL_DIGITS)):
        digits = characters[-_MAX_DECIMAL_DIGITS:, longest].T.copy().view(f"S{_MAX_DECIMAL_DIGITS}")
        is_in_range[longest] = digits[:, 0] < b"%d" % 2**64
    return length - digit_count, is_in_range


def _parse_suffixes(kind: int, tails: Buffer, character_counts: Any) -> tuple[Buffer, Any]:
    """Parse the last `character_counts` characters of each column of `tails`.

    Return a matrix with each suffix at the end of a row, and the lengths of the suffixes.
    """
    if kind == _DECIMAL:
        numbers = np.zeros(tails.shape[1], np.uint64)
        for digits in (tails - ord("0")) * (_get_positions(len(tails)) >= len(tails) - character_counts):
            numbers *= 10
            numbers += digits
        widths = np.full(len(numbers), MIN_DECIMAL_BYTES)
        for width in range(MIN_DECIMAL_BYTES, (int(numbers.max()).bit_length() + 7) // 8):
            widths += numbers >= 256**width
        return numbers.astype(">u8").view(np.uint8).reshape(-1, 8), widths
    if kind == _UUID_TEXT:
        tails, character_counts = tails[~_IS_UUID_DASH], character_counts - _IS_UUID_DASH.sum()
    # Bit 6 is set in the letters of both cases, whose low four bits count from 1.
    nibbles = (tails & 15) + (tails >> 6) * 9
    return (nibbles[::2] * 16 + nibbles[1::2]).T.copy(), character_counts // 2
