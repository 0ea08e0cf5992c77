"""Python and Lua decode a record to the same sort value and tier member."""

import uuid
from datetime import UTC, datetime

import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cutline
from cutline.client.backend import get_backend
from cutline.storage.codec.records import build_member, decode_sort_value
from support.pages import decode_page

MAX_SCORE = 2**53
SCORES = st.one_of(
    st.integers(-MAX_SCORE, MAX_SCORE),
    st.integers(-(10**9), 10**9).map(lambda n: n / 1000),
    st.floats(-MAX_SCORE, MAX_SCORE),
)
TIMES = st.datetimes(datetime(1971, 1, 1), datetime(2025, 1, 1), timezones=st.just(UTC))
PLAYERS = st.one_of(st.uuids().map(str), st.text("a7é", min_size=1, max_size=20))


@pytest.mark.parametrize("ties", ["first", "last", "random", "shared"])
@pytest.mark.parametrize("tiebreak", [None, "low"])
@settings(
    max_examples=15, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(rows=st.lists(st.tuples(PLAYERS, SCORES, TIMES, SCORES), min_size=1, max_size=20))
def test_each_record_gives_its_entry_in_the_tier(db, default_url, ties, tiebreak, rows):
    board = db.create_board(uuid.uuid4().hex, ties=ties, tiebreak=tiebreak, segments=list("abcdefgh"))
    segment_values = [dict.fromkeys("abcdefgh"[n % 3 : len(rows) * n % 9], n) for n in range(len(rows))]
    board.submit_many(
        cutline.Entry(*row[:3], row[3] if tiebreak else None, segments=segments)
        for row, segments in zip(rows, segment_values, strict=True)
    )
    handle = get_backend(board).handle
    period_shard = handle.shards[0].get_period_shard("all")
    with redis.Redis.from_url(default_url) as raw:
        records = decode_page(raw.get(period_shard.key_prefix + b"p00000000"))
        tier = dict(raw.zrange(period_shard.tier_key, 0, -1, withscores=True))
    assert {
        build_member(handle.definition, *record): decode_sort_value(record[1]) for record in records.items()
    } == tier
