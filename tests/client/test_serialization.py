"""Every result can be encoded by msgspec, pickled and copied."""

import copy
import io
import json
import pickle
from datetime import UTC, datetime

import msgspec
import pytest

import cutline
from cutline.files import import_file

#: The fields of a standing in release 0.1.0.
STANDING_FIELDS = {"player", "score", "total", "rank", "exact", "rank_low", "rank_high", "top_percent"}
STANDING_FIELDS |= {"top_percent_low", "top_percent_high", "percentile", "badge", "period"}


def decode_as_json(result):
    return json.loads(msgspec.json.encode(result))


def test_a_batch_result_is_a_plain_number(connect, default_url, prefix):
    database = connect(default_url, prefix=prefix)
    board = database.create_board("arena", periods=["all", "2d"])
    board.period("2d@2025-03-03").close()
    applied = board.submit_many(cutline.Entry(n, n, datetime(2025, 3, 3, tzinfo=UTC)) for n in range(3))
    assert msgspec.json.encode(applied) == b"3" and msgspec.msgpack.encode(applied) == b"\x03"
    assert (repr(applied), f"{applied:,}", json.dumps(applied), {3: "found"}[applied]) == (*"333", "found")
    for duplicate in (applied, pickle.loads(pickle.dumps(applied)), copy.deepcopy(applied)):
        assert isinstance(duplicate, cutline.Applied) and (duplicate, duplicate.skipped) == (
            3,
            ("2d@2025-03-03",),
        )
    untracked = database.create_board("crowd", track=False)
    assert decode_as_json([board.set_many({"ada": 1}), untracked.submit_array([1.0, 2.0])]) == [1, 2]
    assert not board.submit_many([])


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.slow
def test_every_result_type_is_encodable(db, shards):
    board = db.create_board("arena", exact=5, shards=shards, segments="side", periods=["all", "weekly"])
    board.submit_many(cutline.Entry(n, n / 4, segments={"side": n % 2}) for n in range(3000))
    standings = [board.standing(7), board.standing(2999), board.standing_of(5), board.submit("ada", 9)]
    standings += [*board.top(), *board.around(7), *board.among([1, 2]), *board.standings([3])]
    standings += [*board.export(top_percent=1), board.standing(7, segments=True, max_age=1)]
    assert all(set(row) >= STANDING_FIELDS for row in decode_as_json(standings))
    assert decode_as_json(board.standing(7)).keys() == STANDING_FIELDS
    results = [board.top(), board.page(2), board.standings([1, "nobody"]), board.next_badge(7)]
    results += [board.count(), board.count_between(1, 500), board.segment_counts("side"), board.periods()]
    results += [board.info(), board.audit(), board.options, next(board.entries()), board.ban(1), board.bans()]
    results += [board.promote(), board.remove(2), db.erase(3), db.ban(4), db.boards()]
    results += [import_file(db, "imported", io.BytesIO(b"player,score\nada,1"))]
    for result in results:
        assert decode_as_json(result) == json.loads(json.dumps(msgspec.to_builtins(result)))
        assert msgspec.msgpack.encode(result) and pickle.loads(pickle.dumps(result)) == result
