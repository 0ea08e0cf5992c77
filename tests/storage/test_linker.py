import re

import pytest
import redis

import cutline
from cutline.storage.linker import LUA_DIRECTORY


def test_a_lua_error_names_its_file_and_line(default_url, prefix):
    with cutline.connect(default_url, prefix=prefix) as db, redis.Redis.from_url(default_url) as raw:
        board = db.create_board("arena")
        board.submit("ada", 1)
        (tier_key,) = [
            key
            for key in raw.scan_iter(f"{prefix}:*", _type="zset")
            if raw.zscore(key, raw.zrange(key, 0, 0)[0]) == -1
        ][:1]
        raw.set(tier_key, "no sorted set")
        with pytest.raises(cutline.UnsuitableServer, match="WRONGTYPE") as error_info:
            board.submit("bob", 2)
    file, line = re.search(r"lua/([\w/]+\.lua):(\d+)", str(error_info.value)).groups()
    assert re.search(r'call\("Z', (LUA_DIRECTORY / file).read_text().splitlines()[int(line) - 1])
