"""Profiles as a user's own redis-om model."""

from datetime import UTC, date, datetime
from typing import Optional

import pytest
import redis

import cutline

redis_om = pytest.importorskip("redis_om", reason="the om extra is not installed")


def test_rows_carry_instances_of_the_users_model(db, default_url, prefix):
    class Gamer(redis_om.HashModel, index=True):
        name: str
        level: int
        avatar: str | None = None
        premium: bool = False

        class Meta:
            database = redis.Redis.from_url(default_url, decode_responses=True)
            global_key_prefix = prefix

    Gamer(pk="a", name="A", level=7, premium=True).save()
    board = db.create_board("arena")
    board.submit_many({"a": 2, "b": 1})
    assert [row.profile for row in board.top(profiles=Gamer)] == [Gamer.get("a"), None]
    assert db.erase("a", profiles_model=Gamer).profile
    with pytest.raises(redis_om.NotFoundError):
        Gamer.get("a")
    with pytest.raises(cutline.InvalidInput, match="HashModel"):
        board.top(profiles=dict)


def test_a_profile_is_decoded_as_redis_om_decodes_it(db, default_url, prefix):
    class Member(redis_om.HashModel, index=True):
        joined: datetime
        born: date
        avatar: bytes
        level: Optional[int] = None  # noqa: UP045  redis-om reads "" as None only in this spelling

        class Meta:
            database = redis.Redis.from_url(default_url, decode_responses=True)
            global_key_prefix = prefix

    Member(pk="a", joined=datetime(2024, 1, 2, tzinfo=UTC), born=date(1970, 1, 9), avatar=b"\xff\x00").save()
    # As older versions store None, and as a hash written by other code lacks its key.
    Member.db().hset(Member.make_primary_key("a"), "level", "")
    Member.db().hdel(Member.make_primary_key("a"), "pk")
    board = db.create_board("arena")
    board.submit("a", 1)
    profile = board.top(profiles=Member)[0].profile
    assert profile == Member.get("a") and (profile.pk, profile.avatar) == ("a", b"\xff\x00")
