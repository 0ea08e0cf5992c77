"""The compression of a segment's stored parts."""

from compression import zstd

from cutline import Entry
from cutline.ops.segments.parts import ZSTD_MAGIC, apply_parts, encode_ranking_part
from cutline.ops.segments.ranking import EMPTY_RANKING
from support.leaks import connect_raw, find_keys_containing


def test_a_long_part_is_compressed_and_its_uncompressed_form_still_opens():
    tier = tuple((float(number), b"player_%d" % number) for number in range(500))
    compressed = encode_ranking_part(EMPTY_RANKING._replace(tier=tier))
    # Format 2 stored parts of any length uncompressed.
    uncompressed = zstd.decompress(compressed)
    assert len(compressed) < len(uncompressed) / 3
    for part in compressed, uncompressed:
        assert apply_parts(None, EMPTY_RANKING, [part]).tier == tier


def test_an_erasure_removes_the_id_from_a_compressed_part(db, default_url, prefix):
    board = db.create_board("arena", segments="country")
    board.submit("secret", 5000, segments={"country": "DE"})
    board.submit_many(Entry(number, number, segments={"country": "DE"}) for number in range(2000))
    (parts_key,) = (key for key in find_keys_containing(default_url, prefix, b"secret") if b":parts" in key)
    with connect_raw(default_url) as raw:
        assert all(part.startswith(ZSTD_MAGIC) for part in raw.hvals(parts_key))
    db.erase("secret")
    assert find_keys_containing(default_url, prefix, b"secret") == []
    assert board.audit().ok
