"""Converts ids, scores and tiebreaks to and from their stored forms."""

import numbers
import re
import reprlib
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha1

from cutline.errors import InvalidInput
from cutline.model.values import MAX_ID_BYTES, Score, check_score, describe_value

#: X stands for the range of letters, which is all lower or all upper case.
UUID_PATTERN = "[0-9X]{8}-[0-9X]{4}-[0-9X]{4}-[0-9X]{4}-[0-9X]{12}"
_UUID_CHARACTERS = 36
_match_lower_uuid = re.compile(UUID_PATTERN.replace("X", "a-f")).fullmatch
_match_upper_uuid = re.compile(UUID_PATTERN.replace("X", "A-F")).fullmatch
# No UTF-8 text starts with either byte.
_LOWER_UUID, _UPPER_UUID = b"\xff", b"\xfe"

_DOUBLE, _BITS = struct.Struct(">d"), struct.Struct(">Q")
_unpack_uint64 = _BITS.unpack_from
_SIGN_BIT, _ALL_BITS = 1 << 63, (1 << 64) - 1


def encode_id(player: object) -> bytes:
    """Encode an id as UTF-8, or a UUID as 17 bytes. Redis itself stores decimal ids compactly."""
    if isinstance(player, str):
        if len(player) == _UUID_CHARACTERS:
            if _match_lower_uuid(player):
                return _LOWER_UUID + bytes.fromhex(player.replace("-", ""))
            if _match_upper_uuid(player):
                return _UPPER_UUID + bytes.fromhex(player.replace("-", ""))
        try:
            encoded_id = player.encode()
        except UnicodeEncodeError:
            raise InvalidInput(
                f"the player id {reprlib.repr(player)} is not valid Unicode", "player"
            ) from None
    elif type(player) is int or (isinstance(player, numbers.Integral) and not isinstance(player, bool)):
        if int(player).bit_length() > 1000:
            raise InvalidInput(f"a player id is too long: the maximum is {MAX_ID_BYTES} bytes", "player")
        encoded_id = b"%d" % int(player)
    else:
        raise InvalidInput(f"a player id must be text or an int, not {describe_value(player)}", "player")
    if not encoded_id:
        raise InvalidInput("a player id is empty", "player")
    if len(encoded_id) > MAX_ID_BYTES:
        raise InvalidInput(
            f"a player id is too long: {len(encoded_id)} bytes, and the maximum is {MAX_ID_BYTES}", "player"
        )
    return encoded_id


def encode_ids(players: Sequence[object]) -> list[bytes]:
    """Encode many ids, with a fast path for strings that are all too short to be UUIDs."""
    with suppress(TypeError, UnicodeEncodeError):
        encoded_ids = list(map(str.encode, players))  # type: ignore[arg-type]
        if all(encoded_ids) and max(map(len, encoded_ids), default=0) < _UUID_CHARACTERS:
            return encoded_ids
    return list(map(encode_id, players))


def decode_id(encoded_id: bytes) -> str:
    if encoded_id[0] < _UPPER_UUID[0]:
        return encoded_id.decode()
    digits = encoded_id[1:].hex()
    text = f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
    return text if encoded_id[:1] == _LOWER_UUID else text.upper()


def decode_ids(encoded_ids: Sequence[bytes]) -> list[str]:
    """Decode many ids, with a fast path if none is a UUID."""
    try:
        return list(map(bytes.decode, encoded_ids))
    except UnicodeDecodeError:
        return list(map(decode_id, encoded_ids))


def compute_digest(encoded_id: bytes) -> bytes:
    """Return the SHA-1 of `encoded_id`.

    Bits 0 to 51 select the bucket and the sample, bytes 8 to 11 the shard, and the last 4 bytes the order in
    a random tie.
    """
    return compute_digests((encoded_id,))[0]


def compute_digests(encoded_ids: Iterable[bytes]) -> list[bytes]:
    return [sha1(encoded_id, usedforsecurity=False).digest() for encoded_id in encoded_ids]


def digests_to_hashes(digests: Iterable[bytes]) -> list[int]:
    return [high >> 12 for (high,) in map(_BITS.unpack_from, digests)]


def hash_ids(encoded_ids: Iterable[bytes]) -> list[int]:
    """Return the 52-bit hash of each id, for callers that do not need the digests."""
    return [
        _unpack_uint64(sha1(encoded_id, usedforsecurity=False).digest())[0] >> 12
        for encoded_id in encoded_ids
    ]


def get_shard_index(digest: bytes, shard_count: int) -> int:
    return int.from_bytes(digest[8:12]) % shard_count


def to_sort_value(score: object, sign: int, name: str = "score") -> Score:
    """Return `score` signed so that lower is better. `sign` is -1 if high scores win."""
    return check_score(score, name) * sign or 0


def to_score(sort_value: Score, sign: int) -> Score:
    score = sort_value * sign
    return score if score % 1 else int(score)


def pack_tiebreak(value: object, sign: int) -> bytes:
    """Return eight bytes whose byte order is the rank order of the tiebreak."""
    (bits,) = _BITS.unpack(_DOUBLE.pack(to_sort_value(value, sign, "tiebreak")))
    return _BITS.pack(bits ^ (_ALL_BITS if bits & _SIGN_BIT else _SIGN_BIT))


def unpack_tiebreak(member: bytes, sign: int) -> Score:
    (bits,) = _BITS.unpack_from(member)
    return to_score(
        _DOUBLE.unpack(_BITS.pack(bits ^ (_SIGN_BIT if bits & _SIGN_BIT else _ALL_BITS)))[0], sign
    )
