"""Validates callers' rows, and converts them to the columns that the write script takes."""

import reprlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from cutline.errors import InvalidInput
from cutline.model.keywords import format_keyword
from cutline.model.results import Entry
from cutline.model.values import MAX_FUTURE_US, MAX_SCORE, Score, to_timestamp_us
from cutline.ops.core.handle import BoardHandle
from cutline.storage.codec.segment_codes import encode_labels
from cutline.storage.codec.values import (
    compute_digest,
    compute_digests,
    digests_to_hashes,
    encode_id,
    encode_ids,
    get_shard_index,
    hash_ids,
    pack_tiebreak,
    to_sort_value,
)
from cutline.storage.rows import WriteRows

MAX_IDEMPOTENCY_KEY_LENGTH = 256
FINGERPRINT_MASK = 0xFFFFF


def rows_from_ids(handle: BoardHandle, encoded_ids: list[bytes]) -> WriteRows:
    if not handle.sharded:
        return WriteRows(encoded_ids=encoded_ids, hashes=hash_ids(encoded_ids))
    digests, count = compute_digests(encoded_ids), len(handle.shards)
    return WriteRows(
        encoded_ids=encoded_ids,
        hashes=digests_to_hashes(digests),
        shards=[get_shard_index(x, count) for x in digests],
    )


def rows_from_entry(handle: BoardHandle, entry: Entry, removing: bool = False) -> WriteRows:
    player, score, at, tiebreak, previous, key, segments = entry
    rows = rows_from_ids(handle, [encode_id(player)])
    columns = rows.columns
    if not removing:
        columns["sort_values"] = [to_sort_value(score, handle.sign)]
        if handle.tiebreak_sign:
            if tiebreak is None:
                raise InvalidInput(
                    f"board {handle.name!r} has a second metric: give {format_keyword('tiebreak')}",
                    "tiebreak",
                )
            columns["tiebreaks"] = [pack_tiebreak(tiebreak, handle.tiebreak_sign)]
        elif tiebreak is not None:
            raise InvalidInput(
                f"board {handle.name!r} has no second metric, so no {format_keyword('tiebreak')}", "tiebreak"
            )
    if at is not None:
        columns["times"] = [to_timestamp_us(at)]
        if columns["times"][0] > handle.get_time_us() + MAX_FUTURE_US:
            raise InvalidInput(f"at is {at.isoformat()}, more than an hour in the future", "at")
    if previous is not None:
        if handle.options.track:
            raise InvalidInput("previous is only for an untracked board", "previous")
        columns["previous"] = [to_sort_value(previous, handle.sign, "previous")]
    if segments is not None and (labels := encode_labels(segments)):
        columns["segments"] = [labels]
    if key is not None:
        columns["keys"] = [_hash_idempotency_key(key, rows)]
    return rows


def _hash_idempotency_key(key: object, rows: WriteRows) -> tuple[Any, ...]:
    if not isinstance(key, str) or not 0 < len(key) <= MAX_IDEMPOTENCY_KEY_LENGTH:
        raise InvalidInput(
            f"idempotency_key must be text of 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} characters", "idempotency_key"
        )
    columns = rows.columns
    # The time stays out of the fingerprint: a caller's retry may well read the clock again.
    write = (
        float(columns["sort_values"][0]),
        columns.get("tiebreaks"),
        *map(sorted, columns.get("segments", ())),
    )
    name = repr((columns["encoded_ids"][0], key.encode(errors="surrogatepass"))).encode()
    entry = compute_digest(name)[:12], zlib.crc32(repr(write).encode()) & FINGERPRINT_MASK
    if "times" not in columns:
        return entry
    return *entry, 1, 1, zlib.crc32(b"%d" % columns["times"][0]) & FINGERPRINT_MASK


def share_idempotency_key(single_rows: Sequence[WriteRows]) -> None:
    """Let one idempotency key stand for all the rows of a player, whichever of them come, in any order.

    Each row has its key already. See lua/write/idempotency.lua.
    """
    entries = [each.columns["keys"][0] for each in single_rows]
    time_checksums = [entry[4] if len(entry) > 4 else 0 for entry in entries]
    row_counts, occurrences = Counter(entry[0] for entry in entries), Counter[tuple[bytes, int]]()
    checksums_by_write = defaultdict[tuple[bytes, int], set[int]](set)
    for entry, time_checksum in zip(entries, time_checksums, strict=True):
        checksums_by_write[entry[:2]].add(time_checksum)
    for each, entry, time_checksum in zip(single_rows, entries, time_checksums, strict=True):
        # Rows of one score at different times are different events, and a board may refuse just one.
        digest, fingerprint = entry[0], entry[1] ^ time_checksum
        occurrences[digest, fingerprint] += 1
        shared_entry: tuple[Any, ...] = (
            digest,
            fingerprint,
            occurrences[digest, fingerprint],
            row_counts[digest],
        )
        # If an equal row has no `at` (checksum 0), that row is the one that matches an earlier single write.
        if 0 not in (checksums := checksums_by_write[entry[:2]]):
            shared_entry += time_checksum, len(checksums)
        each.columns["keys"] = [shared_entry]


def rows_from_items(handle: BoardHandle, items: list[Any]) -> tuple[WriteRows, InvalidInput | None]:
    """Return the rows that precede the first invalid item, and that item's error."""
    if not handle.tiebreak_sign:
        rows = _rows_from_pairs(handle, items)
        if rows is not None:
            return rows, None
    single_rows: list[WriteRows] = []
    for item in items:
        try:
            if not isinstance(item, tuple | list) or not 2 <= len(item) <= len(Entry._fields):
                raise InvalidInput(f"a row is (player, score) or an Entry, not {reprlib.repr(item)}", "rows")
            single_rows.append(rows_from_entry(handle, Entry(*item)))
        except InvalidInput as error:
            return WriteRows.concatenate(single_rows), error
    return WriteRows.concatenate(single_rows), None


def _rows_from_pairs(handle: BoardHandle, items: list[Any]) -> WriteRows | None:
    """Convert pairs, or entries that add only segments, a column at a time.

    Return None if the items need the slower row-by-row conversion.
    """
    kinds = set(map(type, items))
    if not kinds <= {tuple, list} and kinds != {Entry}:
        return None
    try:
        players, scores, *optional_columns = zip(*items, strict=True)
        if optional_columns and (
            kinds != {Entry} or any(x.count(None) < len(items) for x in optional_columns[:-1])
        ):
            return None
        sort_values = _to_sort_values(scores, handle.sign)
        rows = rows_from_ids(handle, encode_ids(players))
        if optional_columns and optional_columns[-1].count(None) < len(items):
            rows.columns["segments"] = [
                (each is not None and encode_labels(each)) or False for each in optional_columns[-1]
            ]
    except ValueError:
        return None
    rows.columns["sort_values"] = sort_values
    return rows


def _to_sort_values(scores: Sequence[Any], sign: int) -> list[Score]:
    if set(map(type, scores)) <= {int, float}:
        sort_values = [score * sign or 0 for score in scores if -MAX_SCORE <= score <= MAX_SCORE]
        if len(sort_values) == len(scores):
            return sort_values
    return [to_sort_value(score, sign) for score in scores]
