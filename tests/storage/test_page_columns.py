"""The Lua, scalar and numpy codecs agree on the pages that Lua builds, and a damaged page is rejected."""

import math
import random
import struct
import uuid
from datetime import UTC, datetime, timedelta

import pytest
import redis

import cutline
import cutline.files
from cutline.client.backend import get_backend
from cutline.ops.read.record_batch import RecordBatch
from cutline.storage.codec import records
from cutline.storage.codec.page_columns import decode_pages
from cutline.storage.codec.pages import DamagedPage, encode_page, find_record, get_padded_size, iter_entries
from cutline.storage.codec.values import decode_id, encode_id
from support.pages import decode_page, list_page_keys

ID_SHAPES = [
    lambda rng: str(rng.randrange(1000)),
    lambda rng: f"{rng.randrange(20):03}",
    lambda rng: str(rng.choice([2**64 - 1, 2**64, 10**19, 10**19 - 1, rng.getrandbits(64)])),
    lambda rng: f"player_{rng.randrange(10**7)}",
    lambda rng: rng.choice(["", "0x", "é-"]) + rng.randbytes(rng.choice([6, 16, 20])).hex(),
    lambda rng: rng.randbytes(rng.choice([8, 128])).hex().upper(),
    lambda rng: rng.choice(["", "user:"]) + str(uuid.UUID(int=rng.getrandbits(128))),
    lambda rng: str(uuid.UUID(int=rng.getrandbits(128))).upper(),
    lambda rng: f"{rng.randrange(10**6)}".rjust(256, rng.choice("x:")),
    lambda rng: f"{rng.randrange(10**6)}x".ljust(256, "y"),
    # These ids' bytes also occur in headers, in scores and inside other ids.
    lambda rng: "".join(rng.choices("\0\1\2a", k=rng.randint(1, 4))),
    lambda rng: "eu:" + "".join(rng.choices("aé😀\uffff", k=rng.randint(1, 4))),
]
BOARDS = [
    {"keep": "latest"},
    {"keep": "latest", "ties": "last", "tiebreak": "high", "order": "low", "segments": ["a", "b", "c"]},
    {"keep": "sum", "ties": "random", "decimals": 6},
    {"keep": "best", "ties": "shared", "tiebreak": "low", "segments": ["a"]},
]


def draw_score(rng):
    return rng.choice(
        [0, 1, 256, rng.randint(-(2**45), 2**45), rng.randint(-9999, 9999) / 1000, rng.random()]
    )


def fill_board(board, rng):
    """Insert, update and remove players of mixed id shapes. Return the ids of those who remain."""
    options, present = board.options, set()
    players = ["7", "007", *(rng.choice(ID_SHAPES)(rng) for _ in range(500))]
    for _ in range(3):
        rows = [
            cutline.Entry(
                player,
                draw_score(rng),
                datetime(2024, 1, 1, tzinfo=UTC)
                + timedelta(microseconds=rng.choice([0, rng.getrandbits(44)])),
                rng.choice([-1.5, 0, 3]) if options.tiebreak else None,
                segments={name: rng.choice("xyz") for name in options.segments if rng.random() < 0.5} or None,
            )
            for player in rng.sample(players, 350)
        ]
        board.submit_many(rows)
        present.update(row.player for row in rows)
        for player in rng.sample(sorted(present), 10):
            board.remove(player)
            present.remove(player)
        board.promote()
    return present


@pytest.fixture
def raw(default_url):
    with redis.Redis.from_url(default_url) as client:
        yield client


@pytest.mark.parametrize("options", BOARDS, ids=lambda options: options.get("ties", "first"))
def test_the_three_codecs_agree(db, raw, prefix, options):
    board = db.create_board("arena", **options)
    players = fill_board(board, random.Random(BOARDS.index(options)))
    handle, pages = get_backend(board).handle, raw.mget(list_page_keys(raw, prefix))
    definition = handle.definition
    assert len(pages) > 2

    columns = decode_pages(definition, pages)
    encoded_ids = columns.ids.unpack_encoded_ids().tolist()
    assert sorted(columns.ids.unpack_players()) == sorted(players)
    assert list(map(encode_id, columns.ids.unpack_players())) == encoded_ids
    members = RecordBatch(definition, None, 0, 0, columns, {}).build_members()
    from_numpy = dict(zip(members, columns.sort_values.tolist(), strict=True))
    stored = {encoded_id: record for page in pages for encoded_id, record in decode_page(page).items()}
    from_scalar = {
        records.build_member(definition, encoded_id, record): records.decode_sort_value(record)
        for encoded_id, record in stored.items()
    }
    tier_key = handle.shards[0].get_period_shard("all").tier_key
    assert from_numpy == from_scalar == dict(raw.zrange(tier_key, 0, -1, withscores=True))
    for encoded_id, codes in zip(encoded_ids, columns.codes.astype(">u2"), strict=True):
        assert codes.tobytes() == records.get_segment_codes(stored[encoded_id]).ljust(codes.nbytes, b"\0")

    # A repair rebuilds the tier from the ids that Lua unpacks.
    assert board.audit(repair=True).ok
    assert dict(raw.zrange(tier_key, 0, -1, withscores=True)) == from_numpy


@pytest.mark.parametrize("options", BOARDS, ids=lambda options: options.get("ties", "first"))
def test_both_sorts_give_the_order_and_the_ranks_of_the_tier(db, options, monkeypatch, tmp_path):
    board = db.create_board("arena", **options)
    fill_board(board, random.Random(9))
    expected, in_memory = board.top(1000), list(board.export())
    fields = "player", "score", "rank", "top_percent", "tiebreak", "badge"
    for name in fields:
        assert [getattr(row, name) for row in in_memory] == [getattr(row, name) for row in expected], name

    monkeypatch.setattr("cutline.ops.transfer.export._try_read_tier_rows", lambda *_: iter(()))
    selections = [{"top_percent": 60, "ties": ties} for ties in (None, "include", "exclude")]
    selected = [list(board.export(**selection)) for selection in selections]
    # Ties now span blocks, and DuckDB sorts.
    monkeypatch.setattr("cutline.ops.read.record_scan._BUCKETS_PER_STEP", 1)
    for name in ("_MAX_BUFFERED_BYTES", "_SPILL_BYTES"):
        monkeypatch.setattr(f"cutline.ops.transfer.rank_sorter.{name}", 20_000)
    monkeypatch.setattr("cutline.ops.transfer.rank_sorter._ROWS_PER_BLOCK", 67)
    assert list(board.export()) == in_memory
    assert [list(board.export(**selection)) for selection in selections] == selected

    assert cutline.files.export_file(board, tmp_path / "all.parquet") == len(in_memory)
    written = pytest.importorskip("polars").read_parquet(tmp_path / "all.parquet")
    table = board.export().table()
    assert written.to_dict(as_series=False) == {name: table[name] for name in table if name != "badge"}
    assert board.export().to_polars().to_dict(as_series=False) == table


def test_a_frame_has_only_the_rows_that_were_not_iterated(db):
    board = db.create_board("arena")
    board.submit_many({"a": 3, "b": 2, "c": 1})
    export = board.export()
    assert next(export).player == "a"
    assert export.table()["player"] == ["b", "c"]
    assert export.table()["player"] == list(export) == []


def pad_page(blocks):
    return blocks.ljust(get_padded_size(len(blocks)), b"\0")


TEXT_TEMPLATE, TIMESTAMP = b"\xff\1\0", b"\1" * 5
RUN = b"\1\2\2\7" + b"ada" + b"\5\0" + TIMESTAMP
NAN_PAGE = pad_page(TEXT_TEMPLATE + b"\1\2\x08\x0dada" + struct.pack("<d", math.nan) + TIMESTAMP)
#: The scalar reader, which does not know the board's options, rejects these too.
DAMAGED_STRUCTURES = {
    "truncated at a block": TEXT_TEMPLATE + RUN,
    "truncated in a run": (TEXT_TEMPLATE + RUN)[:10],
    "count too high": pad_page(TEXT_TEMPLATE + b"\x09" + RUN[1:]),
    "zero tag": pad_page(TEXT_TEMPLATE + b"\1\2\0" + RUN[3:]),
    "payload shorter than the score": pad_page(TEXT_TEMPLATE + b"\1\2\7\2ada\5\0"),
    "NaN": NAN_PAGE,
}
DAMAGED_PAGES = DAMAGED_STRUCTURES | {
    "no template": pad_page(RUN),
    "empty template": pad_page(b"\xff\0" + RUN),
    "unknown template": pad_page(b"\xff\1\5" + RUN),
    "nonzero padding": pad_page(TEXT_TEMPLATE + RUN + b"\0\1"),
    "no timestamp": pad_page(TEXT_TEMPLATE + b"\1\2\2\2ada\5\0"),
    "assignment time without segments": pad_page(TEXT_TEMPLATE + b"\1\2\2\x0f" + RUN[4:] + bytes(8)),
    "code without segments": pad_page(TEXT_TEMPLATE + b"\1\2\x12\x09" + RUN[4:] + b"\0\1"),
    "suffix not UTF-8": pad_page(TEXT_TEMPLATE + RUN.replace(b"ada", b"ad\xc3")),
    "prefix not UTF-8": pad_page(b"\xff\2\0\x80" + RUN),
    "short UUID": pad_page(b"\xff\2\0\xff" + RUN),
    "id too long": pad_page(b"\xff\xff\0" + b"x" * 254 + RUN),
}


@pytest.mark.parametrize("damage", DAMAGED_PAGES)
def test_a_damaged_page_raises_format_error(db, raw, prefix, damage):
    board = db.create_board("arena", exact=1)
    board.submit("ada", 5)
    (key,) = list_page_keys(raw, prefix)
    raw.set(key, pad_page(TEXT_TEMPLATE + RUN))
    assert [entry[:2] for entry in board.entries()] == [("ada", -5)]
    raw.set(key, DAMAGED_PAGES[damage])
    with pytest.raises(cutline.FormatError, match="damaged"):
        list(board.entries())
    if damage in DAMAGED_STRUCTURES:
        with pytest.raises(DamagedPage):
            list(iter_entries(DAMAGED_PAGES[damage]))
        with pytest.raises(DamagedPage):
            find_record(DAMAGED_PAGES[damage], b"\0", b"ada")


@pytest.mark.parametrize("options", BOARDS[1:3], ids=["segments", "plain"])
def test_a_randomly_damaged_page_is_rejected_or_decoded_as_the_scalar_codec_does(db, raw, prefix, options):
    board, rng = db.create_board("arena", **options), random.Random(5)
    fill_board(board, rng)
    definition, rejected_count = get_backend(board).handle.definition, 0
    stored = sorted(pair for key in list_page_keys(raw, prefix) for pair in decode_page(raw.get(key)).items())
    for _ in range(400):
        page = bytearray(encode_page(rng.sample(stored, 4)))
        index = rng.randrange(len(page))
        page[index : index + rng.choice([0, 1, 1, 1, 2, len(page)])] = rng.choice(
            [b"\0", b"\xff", rng.randbytes(1)]
        )
        try:
            columns = decode_pages(definition, [b"", bytes(page)])
        except DamagedPage:
            rejected_count += 1
            continue
        decoded = dict(zip(columns.ids.unpack_players(), columns.sort_values.tolist(), strict=True))
        assert decoded == {
            decode_id(encoded_id): float(records.decode_sort_value(record))
            for encoded_id, record in decode_page(bytes(page)).items()
        }
    assert 100 < rejected_count < 400
