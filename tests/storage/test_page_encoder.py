"""The vectorised id packer and page encoder agree with the scalar codec."""

import random
import uuid

import numpy as np
import pytest

from cutline.model.values import MAX_ID_BYTES
from cutline.storage.codec.byte_columns import ByteColumn
from cutline.storage.codec.id_packer import pack_id_column
from cutline.storage.codec.packed_ids import pack_id
from cutline.storage.codec.page_encoder import encode_pages
from cutline.storage.codec.pages import encode_page, find_record, iter_entries
from cutline.storage.codec.values import encode_id

ALPHABETS = ["0123456789", "00001", "0123456789abcdef", "0123456789ABCDEF", "09afAFgGzZ@[`{", ":/|-_\0\né中"]
LITERALS = ["0x", "0X", "player_", "eu:", "a", "F", "-", "0", "x" * 249, "0" * 250, "k:" * 127]


def generate_fragment(rng):
    match rng.randrange(8):
        case 0:
            return rng.choice(LITERALS)
        case 1:
            text = str(uuid.UUID(int=rng.getrandbits(128)))
            digits = "".join(rng.choices("0123456789", k=12))
            return rng.choice([text, text, text.upper(), text[:24] + digits, text.replace("-", "_", 1)])
        case 2:
            return str(rng.choice([256 ** rng.randint(1, 9), 10 ** rng.randint(1, 21)]) - rng.randrange(2))
        case 3:
            return str(rng.getrandbits(rng.choice([8, 24, 40, 64, 65])))
    length = rng.choice([1, 2, 4, 5, 6, 11, 12, 13, 14, 19, 20, 21, 22, 32])
    return "".join(rng.choices(rng.choice(ALPHABETS), k=length))


def generate_ids(rng, count):
    texts = ("".join(generate_fragment(rng) for _ in range(rng.randint(1, 3))) for _ in range(count))
    truncated = (text.encode()[:MAX_ID_BYTES].decode(errors="ignore") for text in texts)
    return list(dict.fromkeys(map(encode_id, truncated)))


@pytest.mark.parametrize("id_count", [1, 7, 40_000])
def test_a_column_of_ids_is_packed_as_each_id_is(id_count):
    rng = random.Random(id_count)
    for _ in range(max(1, 500 // id_count)):
        encoded_ids = generate_ids(rng, id_count)
        kinds, prefixes, suffixes = pack_id_column(ByteColumn.from_list(encoded_ids))
        rows = zip(encoded_ids, kinds.tolist(), prefixes.to_list(), suffixes.to_list(), strict=True)
        for encoded_id, kind, prefix, suffix in rows:
            assert (bytes([kind]) + prefix, suffix) == pack_id(encoded_id)


@pytest.mark.parametrize(("page_count", "layout_count"), [(1, 1), (3, 2), (60, 5)])
@pytest.mark.parametrize("id_kind", ["mixed", "numbered"])
def test_pages_have_the_entries_and_the_size_of_the_scalar_encoder(id_kind, page_count, layout_count):
    rng = random.Random(page_count)
    numbered_ids = [b"player_%d" % number for number in range(99_000, 99_000 + 254 * 8)]
    encoded_ids = generate_ids(rng, 2000) if id_kind == "mixed" else numbered_ids
    # A tag holds the number of segment codes and the width of the score. The payload must fit both.
    layouts = [
        (rng.randrange(16) << 4 | rng.randint(1, 7), rng.randint(40, 120)) for _ in range(layout_count)
    ]
    records = [bytes([tag]) + rng.randbytes(size) for tag, size in rng.choices(layouts, k=len(encoded_ids))]
    page_indexes = np.arange(len(records)) % page_count
    pages = encode_pages(page_indexes, ByteColumn.from_list(encoded_ids), ByteColumn.from_list(records))
    assert len(pages) == page_count
    for index, page in enumerate(pages):
        players = list(zip(encoded_ids, records, strict=True))[index::page_count]
        expected = encode_page(players)
        assert (len(page), sorted(iter_entries(page))) == (len(expected), sorted(iter_entries(expected)))
        assert all(find_record(page, *pack_id(encoded_id)) == record for encoded_id, record in players[:50])
