"""Splits an encoded id into a template, which a page stores once, and a suffix, which it stores per player.

A template is one byte that selects the suffix's encoding, followed by a literal prefix. The split depends
only on the id, so clients need no shared dictionary, and `unpack_id` reverses it exactly:

    b"player_123456"  ->  DECIMAL + b"player_", and 123456 in three bytes
    b"007"            ->  DECIMAL + b"00", and 7 in three bytes
    b"eu:ada"         ->  TEXT + b"eu:", and b"ada"

Only clients pack ids. lua/lib/packed_ids.lua unpacks them too.
"""

import re
from collections.abc import Iterable
from uuid import UUID

TEXT, DECIMAL, LOWER_HEX, UPPER_HEX, UUID_TEXT = (bytes([kind]) for kind in range(5))
#: A smaller number is padded to this width, so that a page has few different entry widths.
MIN_DECIMAL_BYTES = 3
#: After a prefix, fewer digits than this stay text. Otherwise each name such as "bob1987" would add a
#: template to its page.
MIN_SUFFIX_DIGITS = 5
#: A template's length is stored in one byte.
MAX_PREFIX_BYTES = 254
_DIGITS, _HEX_LETTERS = b"0123456789", b"abcdefABCDEF"
_DECIMAL_BYTES = [max(MIN_DECIMAL_BYTES, (bits + 7) // 8) for bits in range(65)]
_match_uuid = re.compile(rb"(.+)([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.DOTALL).fullmatch
_match_hexadecimal = re.compile(
    rb"(|0x|.*[^0-9A-Za-z])(?:((?:[0-9a-f]{2}){6,})|((?:[0-9A-F]{2}){6,}))", re.DOTALL
).fullmatch
_match_namespace = re.compile(rb".{0,%d}[:/|](?=.)" % (MAX_PREFIX_BYTES - 1), re.DOTALL).match


def pack_id(encoded_id: bytes) -> tuple[bytes, bytes]:
    """Return the template and the suffix of an encoded id."""
    if encoded_id[0] >= 0xFE:
        # A bare UUID is already a marker byte and 16 bytes.
        return TEXT + encoded_id[:1], encoded_id[1:]
    prefix = encoded_id.rstrip(_DIGITS)
    digit_count = len(encoded_id) - len(prefix)
    is_decimal = digit_count >= MIN_SUFFIX_DIGITS or not prefix
    # Trailing digits may be only the end of a hexadecimal number or of a UUID.
    if not is_decimal or digit_count > 20 or (prefix and (prefix[-1] in _HEX_LETTERS or digit_count == 12)):
        if uuid := _match_uuid(encoded_id):
            return UUID_TEXT + uuid[1], bytes.fromhex(uuid[2].replace(b"-", b""))
        if hexadecimal := _match_hexadecimal(encoded_id):
            start, lower, upper = hexadecimal.groups()
            return (LOWER_HEX if lower else UPPER_HEX) + start, bytes.fromhex(lower or upper)
    if is_decimal:
        digits = encoded_id[len(prefix) :].lstrip(b"0") or b"0"
        number, prefix = int(digits), encoded_id[: -len(digits)]
        if number < 1 << 64 and len(prefix) <= MAX_PREFIX_BYTES:
            return DECIMAL + prefix, number.to_bytes(_DECIMAL_BYTES[number.bit_length()])
    prefix = namespace[0] if (namespace := _match_namespace(encoded_id)) else b""
    return TEXT + prefix, encoded_id[len(prefix) :]


def pack_ids(encoded_ids: Iterable[bytes]) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
    """Return the templates and the suffixes of several encoded ids, as two columns."""
    templates, suffixes = tuple(zip(*map(pack_id, encoded_ids), strict=True)) or ((), ())
    return templates, suffixes


def unpack_id(template: bytes, suffix: bytes) -> bytes:
    """Return the encoded id that `pack_id` split into `template` and `suffix`."""
    kind, prefix = template[:1], template[1:]
    if kind == TEXT:
        return prefix + suffix
    if kind == DECIMAL:
        return b"%b%d" % (prefix, int.from_bytes(suffix))
    if kind == UUID_TEXT:
        return prefix + str(UUID(bytes=suffix)).encode()
    digits = suffix.hex().encode()
    return prefix + (digits if kind == LOWER_HEX else digits.upper())
