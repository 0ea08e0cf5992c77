"""The saved form of a snapshot.

Version 1 is the eight bytes `CUTSNAP\\x01`, then a zlib stream of one MessagePack map. Each curve in it
is two arrays of little-endian 64-bit numbers. Loading runs no code from the file.
"""

import zlib
from os import PathLike

import msgspec
import numpy as np

from cutline_base.errors import InvalidInput
from cutline_base.target import open_output
from cutline_sketches.bounded_cdf import BoundedCdf
from cutline_sketches.curves import SENTINEL_KNOT, LinearCurve, StepCurve
from cutline_sketches.distribution import ScoreDistribution
from cutline_sketches.rules import ScoreRules

_MAGIC = b"CUTSNAP"
_VERSION = 1
#: Far above the size of any real snapshot. It stops a decompression bomb from exhausting memory.
_MAX_UNPACKED_BYTES = 1 << 29


class _StoredSnapshot(msgspec.Struct, omit_defaults=True):
    order: str
    badges: tuple[float, ...]
    label: str
    whole: bool
    # Stored names for `lower_bound`, `lower_estimate`, `upper_estimate` and `upper_bound`, in that order.
    certain: tuple[bytes, bytes]
    late: tuple[bytes, bytes]
    early: tuple[bytes, bytes]
    possible: tuple[bytes, bytes]
    rules: ScoreRules = ScoreRules()


def encode_snapshot(snapshot: ScoreDistribution) -> bytes:
    def pack_curve(curve: StepCurve | LinearCurve) -> tuple[bytes, bytes]:
        return curve.knots.astype("<f8").tobytes(), curve.counts.astype("<f8").tobytes()

    cdf = snapshot.bounded_cdf
    curves = (
        pack_curve(cdf.lower_bound),
        pack_curve(cdf.lower_estimate),
        pack_curve(cdf.upper_estimate),
        pack_curve(cdf.upper_bound),
    )
    saved = _StoredSnapshot(
        snapshot.order, snapshot.badges, snapshot.label, snapshot.whole, *curves, snapshot.rules
    )
    return _MAGIC + bytes([_VERSION]) + zlib.compress(msgspec.msgpack.encode(saved), 1)


def _decode_step_curve(packed: tuple[bytes, bytes]) -> StepCurve:
    linear_curve = _decode_linear_curve(packed, whole=False)
    return StepCurve(linear_curve.knots, linear_curve.counts.astype(np.int64))


def _decode_linear_curve(packed: tuple[bytes, bytes], whole: bool) -> LinearCurve:
    knots, counts = (np.frombuffer(part, "<f8").copy() for part in packed)
    if not (
        len(knots) == len(counts) > 0
        and (knots[0], counts[0]) == (-SENTINEL_KNOT, 0)
        and all((part[1:] >= part[:-1]).all() and part[-1] <= SENTINEL_KNOT for part in (knots, counts))
    ):
        raise ValueError("a curve is not monotonic")
    return LinearCurve(knots, counts, whole)


def decode_snapshot(data: bytes, name: str) -> tuple[BoundedCdf, str, tuple[float, ...], str, ScoreRules]:
    """Return the fields of a snapshot. `name` identifies `data` in error messages."""
    if not data.startswith(_MAGIC) or data == _MAGIC:
        raise InvalidInput(f"{name} is not a saved snapshot")
    if (version := data[len(_MAGIC)]) != _VERSION:
        raise InvalidInput(
            f"{name} has snapshot format {version}, and this Cutline reads {_VERSION}: upgrade it"
        )
    try:
        stream = zlib.decompressobj()
        body = stream.decompress(data[len(_MAGIC) + 1 :], _MAX_UNPACKED_BYTES)
        if not stream.eof:
            raise ValueError("it is truncated, or too large")
        saved = msgspec.msgpack.decode(body, type=_StoredSnapshot)
        lower_estimate = _decode_linear_curve(saved.late, saved.whole)
        upper_estimate = _decode_linear_curve(saved.early, saved.whole)
        cdf = BoundedCdf(
            _decode_step_curve(saved.certain),
            lower_estimate,
            upper_estimate,
            _decode_step_curve(saved.possible),
        )
        totals = {
            float(curve.counts[-1])
            for curve in (cdf.lower_bound, lower_estimate, upper_estimate, cdf.upper_bound)
        }
        if len(totals) > 1 or any(
            linear_curve.knots[-1] != SENTINEL_KNOT or (np.diff(linear_curve.knots) == 0).any()
            for linear_curve in (lower_estimate, upper_estimate)
        ):
            raise ValueError("its curves disagree")
    except (zlib.error, msgspec.DecodeError, ValueError) as error:
        raise InvalidInput(f"{name} is a damaged snapshot: {error}") from error
    return cdf, saved.order, saved.badges, saved.label, saved.rules


def read_snapshot_file(path: str | PathLike[str]) -> bytes:
    """Return the file's bytes, or only its header if that lacks the snapshot magic number."""
    try:
        with open(path, "rb") as file:
            start = file.read(len(_MAGIC))
            return start + file.read() if start == _MAGIC else start
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}", "path") from error


def write_file(path: str | PathLike[str], data: bytes) -> None:
    with open_output(path) as file:
        file.write(data)
