"""A server that crashes during a write to its append-only file, and a full disk."""

import errno
import os
import resource
import sys

import pytest

import cutline
from cutline import server
from support.servers import wait_until


def get_aof_path(data_dir):
    return max((data_dir / "cutline-server" / "appendonlydir").glob("*.incr.aof"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.parametrize("room_bytes", [700, 2000, 5000])
def test_half_of_a_write_is_never_applied(data_dir, room_bytes):
    with cutline.embedded(data_dir, timeout=1) as db:
        board = db.create_board("arena")
        board.submit_many((n, n) for n in range(50))
        limit = get_aof_path(data_dir).stat().st_size + room_bytes
        pid = server.status(data_dir).pid
        resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(cutline.BatchError):
            board.submit_many((f"dead{n}", n) for n in range(600))
    wait_until(lambda: not server.status(data_dir).running)
    assert get_aof_path(data_dir).stat().st_size == limit
    for more in (range(50, 100), ()):
        with cutline.embedded(data_dir) as db:
            board = db.board("arena")
            board.submit_many((n, n) for n in more)
            assert board.count() == len(list(board.entries())) == len(board.top(1000)) == 100
            assert board.audit().ok
        server.stop(data_dir)


def test_damage_in_the_middle_of_the_log_is_not_truncated(data_dir):
    with cutline.embedded(data_dir) as db:
        db.create_board("arena").submit_many((n, n) for n in range(50))
    server.stop(data_dir)
    damaged = get_aof_path(data_dir).read_bytes().replace(b"*1\r\n$5\r\nMULTI", b"?1\r\n$5\r\nMULTI", 1)
    get_aof_path(data_dir).write_bytes(damaged)
    with pytest.raises(cutline.UnsuitableServer, match="did not start"):
        cutline.embedded(data_dir)
    assert get_aof_path(data_dir).read_bytes() == damaged


def test_a_full_disk_is_reported_as_a_server_error(data_dir, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(cutline.UnsuitableServer, match=r"Cannot keep an embedded server .* No space left"):
        cutline.embedded(data_dir)
