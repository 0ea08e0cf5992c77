"""A column of byte strings in one buffer, which numpy can process without a Python object for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Buffer = NDArray[np.uint8]
type Integers = NDArray[np.int64]


def view_windows(buffer: Buffer, dtype: str) -> NDArray[Any]:
    """Return a view whose element `i` is the value of `dtype` that starts at byte `i` of `buffer`."""
    return np.ndarray(len(buffer) - np.dtype(dtype).itemsize + 1, dtype, buffer, strides=(1,))


def iter_groups(values: Integers) -> Iterator[tuple[int, Integers]]:
    """Yield each distinct one of the small, non-negative `values`, and the indexes at which it occurs."""
    for value in np.flatnonzero(np.bincount(values)).tolist():
        yield value, np.flatnonzero(values == value)


@dataclass(frozen=True, slots=True)
class ByteColumn:
    """Row `i` is the `lengths[i]` bytes of `buffer` from `starts[i]` on."""

    buffer: Buffer
    starts: Integers
    lengths: Integers

    @classmethod
    def from_list(cls, values: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        return cls(np.frombuffer(b"".join(values), np.uint8), np.cumsum(lengths) - lengths, lengths)

    @classmethod
    def concatenate(cls, columns: Sequence[Self]) -> Self:
        """Join `columns`. Of each buffer, only the range that its rows span is copied."""
        buffers, starts, offset = [], [], 0
        for column in columns:
            end = (column.starts + column.lengths).max(initial=0)
            start = int(column.starts.min(initial=end))
            buffers.append(column.buffer[start:end])
            starts.append(column.starts + (offset - start))
            offset += int(end) - start
        lengths = np.concatenate([column.lengths for column in columns])
        return cls(np.concatenate(buffers), np.concatenate(starts), lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Integers | slice) -> Self:
        return type(self)(self.buffer, self.starts[rows], self.lengths[rows])

    def to_list(self) -> list[bytes]:
        data, ends = self.buffer.tobytes(), self.starts + self.lengths
        return [data[start:end] for start, end in zip(self.starts.tolist(), ends.tolist(), strict=True)]

    def get_prefixes(self, rows: Integers, length: int) -> NDArray[np.void]:
        """Return the first `length` bytes of each of `rows`."""
        prefixes: NDArray[np.void] = view_windows(self.buffer, f"V{length}")[self.starts[rows]]
        return prefixes

    def copy_to(self, target: Buffer, offsets: Integers) -> None:
        """Copy row `i` into `target` at `offsets[i]`."""
        for length, rows in iter_groups(self.lengths):
            if length:
                view_windows(target, f"V{length}")[offsets[rows]] = self.get_prefixes(rows, length)
