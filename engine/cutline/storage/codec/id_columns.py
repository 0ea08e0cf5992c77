"""Validates and unpacks many packed ids at once. packed_ids.py defines templates and suffixes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgpack
import numpy as np
from numpy.typing import NDArray

from cutline.model.values import MAX_ID_BYTES
from cutline.storage.codec import packed_ids
from cutline.storage.codec.pages import DamagedPage

#: The buffer ends in this many zero bytes, so that a read of fixed width never passes its end.
BUFFER_PADDING_BYTES = 512

_TEXT, _DECIMAL, _LOWER_HEX, _UPPER_HEX, _UUID_TEXT = b"".join(
    [packed_ids.TEXT, packed_ids.DECIMAL, packed_ids.LOWER_HEX, packed_ids.UPPER_HEX, packed_ids.UUID_TEXT]
)
#: A bare UUID is stored as text whose prefix is one of these markers. Here the marker serves as its kind.
_UPPER_UUID, _LOWER_UUID = 0xFE, 0xFF
_UUID_BYTES, _UUID_CHARACTERS = 16, 36
_POWERS_OF_TEN = 10 ** np.arange(1, 20, dtype=np.uint64)
_FOUR_DIGITS = (np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + 48).astype(np.uint8).view(np.uint32)
_MSGPACK_BIN_16, _MSGPACK_STR_16, _MSGPACK_ARRAY_32 = 0xC5, 0xDA, b"\xdd"

#: A matrix with one row of bytes per id, and a mask of the bytes that belong to the id.
type _Part = tuple[NDArray[np.uint8], NDArray[np.bool_]]


@dataclass(frozen=True, slots=True)
class PackedIds:
    """The location of each id's prefix and suffix in a buffer of pages."""

    buffer: NDArray[np.uint8]
    kinds: NDArray[np.uint8]
    prefix_offsets: NDArray[np.int64]
    prefix_bytes: NDArray[np.int64]
    suffix_offsets: NDArray[np.int64]
    suffix_bytes: NDArray[np.int64]

    @classmethod
    def from_runs(
        cls,
        buffer: NDArray[np.uint8],
        template_offsets: NDArray[np.int64],
        suffix_bytes: NDArray[np.int64],
        counts: NDArray[np.int64],
        entry_offsets: NDArray[np.int64],
    ) -> Self:
        """Locate the ids of runs of `counts` entries each. Raise `DamagedPage` if one is not valid."""
        prefix_offsets, prefix_bytes = template_offsets + 3, buffer[template_offsets + 1].astype(np.int64) - 1
        kinds, markers = buffer[template_offsets + 2], buffer[prefix_offsets]
        is_bare_uuid = (kinds == _TEXT) & (prefix_bytes == 1) & (markers >= _UPPER_UUID)
        is_valid = np.select(
            [is_bare_uuid | (kinds == _UUID_TEXT), kinds == _DECIMAL],
            [
                suffix_bytes == _UUID_BYTES,
                (suffix_bytes >= packed_ids.MIN_DECIMAL_BYTES) & (suffix_bytes <= 8),
            ],
            kinds < _UUID_TEXT,
        )
        if not (is_valid & (prefix_bytes >= 0)).all():
            raise DamagedPage("a template or its suffix length is not valid")
        kinds = np.where(is_bare_uuid, markers, kinds)
        _check_utf8(buffer, prefix_offsets[~is_bare_uuid], prefix_bytes[~is_bare_uuid])
        ids = cls(
            buffer,
            kinds.repeat(counts),
            prefix_offsets.repeat(counts),
            prefix_bytes.repeat(counts),
            entry_offsets,
            suffix_bytes.repeat(counts),
        )
        is_text = ids.kinds == _TEXT
        _check_utf8(buffer, entry_offsets[is_text], ids.suffix_bytes[is_text])
        # No encoding gives more than three characters per byte, so only these few ids can be too long.
        may_be_too_long = (prefix_bytes + 3 * suffix_bytes > MAX_ID_BYTES).repeat(counts)
        if max(map(len, ids.take_rows(may_be_too_long).unpack_encoded_ids()), default=0) > MAX_ID_BYTES:
            raise DamagedPage(f"an id is longer than {MAX_ID_BYTES} bytes")
        return ids

    def take_rows(self, rows: NDArray[Any]) -> Self:
        columns = self.kinds, self.prefix_offsets, self.prefix_bytes, self.suffix_offsets, self.suffix_bytes
        return type(self)(self.buffer, *(column[rows] for column in columns))

    def get_uuid_markers(self) -> NDArray[np.uint8]:
        """Return the first byte of each bare UUID's encoded id, and 0 for other ids."""
        return np.where(self.kinds >= _UPPER_UUID, self.kinds, 0).astype(np.uint8)

    def unpack_players(self) -> NDArray[np.object_]:
        """Return each id as a `str`."""
        return self._unpack_ids(as_text=True)

    def unpack_encoded_ids(self) -> NDArray[np.object_]:
        """Return each id as the `bytes` that `values.encode_id` gives."""
        return self._unpack_ids(as_text=False)

    def _unpack_ids(self, *, as_text: bool) -> NDArray[np.object_]:
        unpacked = np.empty(len(self.kinds), object)
        for kind in np.flatnonzero(np.bincount(self.kinds)).tolist():
            rows = self.kinds == kind
            prefixes = _read_bytes(self.buffer, self.prefix_offsets[rows], self.prefix_bytes[rows])
            suffixes = self.buffer, self.suffix_offsets[rows], self.suffix_bytes[rows]
            if kind == _TEXT or (kind >= _UPPER_UUID and not as_text):
                parts = [prefixes, _read_bytes(*suffixes)]
            elif kind == _DECIMAL:
                parts = [prefixes, _format_decimal(*suffixes)]
            else:
                digits = _format_hexadecimal(*suffixes, is_upper=kind in (_UPPER_HEX, _UPPER_UUID))
                parts = [prefixes] if kind < _UPPER_UUID else []
                parts.append(digits if kind < _UUID_TEXT else _insert_hyphens(digits[0]))
            unpacked[rows] = _join_parts(parts, _MSGPACK_STR_16 if as_text else _MSGPACK_BIN_16)
        return unpacked


def _read_bytes(buffer: NDArray[np.uint8], offsets: NDArray[np.int64], lengths: NDArray[np.int64]) -> _Part:
    width = int(lengths.max(initial=0))
    windows = np.ndarray((len(buffer) - width, width), np.uint8, buffer, strides=(1, 1))
    return windows[offsets], _build_masks(width)[lengths]


def _build_masks(width: int) -> NDArray[np.bool_]:
    """Return the matrix whose row `n` selects the first `n` of `width` bytes."""
    return np.tri(width + 1, width, -1, np.bool_)


def _check_utf8(buffer: NDArray[np.uint8], offsets: NDArray[np.int64], lengths: NDArray[np.int64]) -> None:
    # A zero byte ends each string, so that no character can span two of them.
    matrix, mask = _read_bytes(buffer, offsets, lengths + 1)
    matrix[np.arange(len(lengths)), lengths] = 0
    try:
        matrix[mask].tobytes().decode()
    except UnicodeDecodeError:
        raise DamagedPage("an id is not valid UTF-8") from None


def _format_decimal(buffer: NDArray[np.uint8], offsets: NDArray[np.int64], lengths: NDArray[Any]) -> _Part:
    words = np.ndarray(len(buffer) - 8, ">u8", buffer, strides=(1,))
    numbers = words[offsets] >> (64 - 8 * lengths).astype(np.uint64)
    digit_counts = 1 + _POWERS_OF_TEN.searchsorted(numbers, "right")
    groups = np.empty((len(numbers), -(-digit_counts.max() // 4)), np.uint32)
    for index in reversed(range(groups.shape[1])):
        numbers, remainders = np.divmod(numbers, 10_000)
        groups[:, index] = _FOUR_DIGITS[remainders, 0]
    return groups.view(np.uint8), _build_masks(4 * groups.shape[1])[:, ::-1][digit_counts]


def _format_hexadecimal(
    buffer: NDArray[np.uint8], offsets: NDArray[np.int64], lengths: NDArray[np.int64], *, is_upper: bool
) -> _Part:
    matrix, mask = _read_bytes(buffer, offsets, lengths)
    digits = matrix.tobytes().hex().encode()
    characters = np.frombuffer(digits.upper() if is_upper else digits, np.uint8)
    return characters.reshape(len(matrix), -1), mask.repeat(2, axis=1)


def _insert_hyphens(digits: NDArray[np.uint8]) -> _Part:
    return np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1), np.ones(
        (len(digits), _UUID_CHARACTERS), bool
    )


def _join_parts(parts: Sequence[_Part], msgpack_type: int) -> NDArray[np.object_]:
    """Concatenate each row's parts. With a MessagePack header per row, one call in C creates all objects."""
    row_count = len(parts[0][0])
    header = np.full((row_count, 3), msgpack_type, np.uint8)
    mask = np.hstack([np.ones(header.shape, bool), *(mask for _, mask in parts)])
    header[:, 1], header[:, 2] = np.divmod(mask.sum(axis=1, dtype=np.uint16) - 3, 256)
    packed = np.hstack([header, *(matrix for matrix, _ in parts)]).ravel()[mask.ravel()].tobytes()
    return np.fromiter(msgpack.unpackb(_MSGPACK_ARRAY_32 + row_count.to_bytes(4) + packed), object, row_count)
