"""A page is one Redis string that holds the records of all players in one range of hash space.

It is a sequence of blocks, followed by zero bytes up to the allocator's size class:

    template block   | 255   | length           | template                                          |
    run block        | count | suffix bytes - 1 | tag | payload bytes | count x (suffix, payload)   |

A template (see packed_ids.py) applies to the runs that follow it. The entries of a run have the same
width, so they need no separators, and a substring search with an alignment check finds a player. A
player's record (see records.py) is the run's tag followed by the entry's payload.

An insert writes a run of one entry into the padding. When the padding is used up, the page is rewritten
with one run for each template and layout. lua/lib/page.lua does both.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from itertools import batched

from cutline.storage.codec.packed_ids import pack_id
from cutline.storage.codec.records import DOUBLE_TAG, TAG_BITS

TEMPLATE_MARKER = 255
MAX_RUN_ENTRIES = 254
RUN_HEADER_BYTES = 4
#: The header and the terminator that Redis allocates together with a string.
_STRING_OVERHEAD_BYTES = 6
_unpack_double = struct.Struct("<d").unpack_from


class DamagedPage(ValueError):
    """The bytes are not a valid page."""


def get_padded_size(used_bytes: int) -> int:
    """Return the longest string that jemalloc stores in the same size class as one of `used_bytes`."""
    allocated = used_bytes + _STRING_OVERHEAD_BYTES
    step = 1 << max(4, (allocated - 1).bit_length() - 3)
    return -(-allocated // step) * step - _STRING_OVERHEAD_BYTES


#: Every length that a padded page can have, which exposes most truncations. A missing page has length 0.
_PAGE_SIZES = frozenset([0, *(get_padded_size(n << shift) for n in range(1, 16) for shift in range(27))])


def check_page_size(size: int) -> None:
    if size not in _PAGE_SIZES:
        raise DamagedPage(f"its length of {size} bytes is not a size class")


def _check_record(record: bytes) -> bytes:
    """Return `record`, or raise if it has no room for the fields of its tag, or no finite score."""
    value_tag = record[0] & TAG_BITS
    value_bytes = value_tag - DOUBLE_TAG if value_tag > DOUBLE_TAG else value_tag
    if not 0 < value_bytes < len(record) - 2 * (record[0] >> 4):
        raise DamagedPage(f"a record of {len(record)} bytes cannot have the tag {record[0]}")
    if value_tag == DOUBLE_TAG and not math.isfinite(_unpack_double(record, 1)[0]):
        raise DamagedPage("a score is not finite")
    return record


def find_record(page: bytes, template: bytes, suffix: bytes) -> bytes | None:
    """Return the record of the player with this packed id, or None if the page does not have one."""
    check_page_size(len(page))
    match, start, has_template = page.find(suffix), 0, False
    try:
        while match >= 0 and start < len(page) and (count := page[start]):
            if count == TEMPLATE_MARKER:
                end = start + 2 + page[start + 1]
                has_template = page[start + 2 : end] == template
            else:
                suffix_bytes, start = page[start + 1] + 1, start + RUN_HEADER_BYTES
                width = suffix_bytes + page[start - 1]
                end = start + count * width
                # The suffix's bytes can also occur in a header, in a record or across two entries.
                while 0 <= match < end:
                    is_aligned = match >= start and (match - start) % width == 0
                    if is_aligned and has_template and suffix_bytes == len(suffix):
                        if end > len(page):
                            raise DamagedPage(f"the run at offset {start} extends past the page")
                        payload = page[match + suffix_bytes : match + width]
                        return _check_record(page[start - 2 : start - 1] + payload)
                    match = page.find(suffix, match + 1)
            start = end
    except IndexError:
        raise DamagedPage(f"the block at offset {start} extends past the page") from None
    return None


def iter_entries(page: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield the template, the suffix and the record of each player in a page."""
    check_page_size(len(page))
    start, template = 0, b""
    while start < len(page) and (count := page[start]):
        header = page[start : start + RUN_HEADER_BYTES]
        if len(header) < RUN_HEADER_BYTES or not (template or count == TEMPLATE_MARKER):
            raise DamagedPage(f"the block at offset {start} is incomplete or has no template")
        if count == TEMPLATE_MARKER:
            end = start + 2 + header[1]
            template = page[start + 2 : end]
        else:
            suffix_bytes, width = header[1] + 1, header[1] + 1 + header[3]
            end = start + RUN_HEADER_BYTES + count * width
            if end > len(page):
                raise DamagedPage(f"the run at offset {start} extends past the page")
            for entry in range(start + RUN_HEADER_BYTES, end, width):
                payload = entry + suffix_bytes
                yield (
                    template,
                    page[entry:payload],
                    _check_record(header[2:3] + page[payload : entry + width]),
                )
        start = end
    if page[start:].strip(b"\0"):
        raise DamagedPage(f"the padding from offset {start} is not all zero")


def encode_page(records: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Return the padded page that holds these pairs of an encoded id and its record."""
    runs: dict[bytes, dict[bytes, list[bytes]]] = {}
    for encoded_id, record in records:
        template, suffix = pack_id(encoded_id)
        layout = bytes([len(suffix) - 1, record[0], len(record) - 1])
        runs.setdefault(template, {}).setdefault(layout, []).append(suffix + record[1:])
    blocks: list[bytes] = []
    for template, entries_by_layout in runs.items():
        blocks += bytes([TEMPLATE_MARKER, len(template)]), template
        for layout, entries in entries_by_layout.items():
            for run in batched(entries, MAX_RUN_ENTRIES, strict=False):
                blocks += bytes([len(run)]), layout, *run
    page = b"".join(blocks)
    return page.ljust(get_padded_size(len(page)), b"\0")
