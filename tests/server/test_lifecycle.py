import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from cutline import server
from cutline.errors import InvalidInput, UnsuitableServer
from support.servers import wait_until

ENSURE = "import sys, cutline.server as s; print(s.ensure(sys.argv[1]), s.status(sys.argv[1]).pid)"


def connect_client(data_dir, **options):
    return redis.from_url(server.ensure(data_dir, **options), decode_responses=True)


def spawn_python(code, *arguments):
    return subprocess.Popen([sys.executable, "-c", code, *arguments], stdout=subprocess.PIPE, text=True)


def test_it_is_private_durable_and_never_evicts(data_dir):
    settings = connect_client(data_dir).config_get("*")
    assert settings["port"] == "0"
    assert (settings["appendonly"], settings["appendfsync"]) == ("yes", "always")
    assert settings["save"] != ""
    assert settings["maxmemory-policy"] == "noeviction"
    (socket,) = data_dir.rglob("*.sock")
    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["with space", 'it\'s "quoted" \\', "a?b#c%20é", "two\nlines", "long" * 60])
def test_any_directory_name_works(data_dir, name):
    connect_client(data_dir / name).set("key", name)
    assert server.stop(data_dir / name)
    assert connect_client(data_dir / name).get("key") == name


def test_commands_started_together_share_one_server_that_outlives_them(data_dir):
    commands = [spawn_python(ENSURE, data_dir) for _ in range(4)]
    answers = {command.communicate()[0].strip() for command in commands}
    found = server.status(data_dir)
    assert answers == {f"{found.url} {found.pid}"}
    assert found.running


def test_killing_it_mid_write_loses_no_acknowledged_write(data_dir):
    writer = connect_client(data_dir)
    acknowledged = []

    def write_until_killed():
        with pytest.raises(redis.ConnectionError):
            while True:
                acknowledged.append(writer.incr("count"))

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write_until_killed)
        wait_until(lambda: len(acknowledged) > 20)
        os.kill(server.status(data_dir).pid, signal.SIGKILL)
        writing.result()
    assert int(connect_client(data_dir).get("count")) - acknowledged[-1] in (0, 1)


def test_stop_ends_only_its_own_server_whatever_the_pid_file_says(data_dir):
    one, other = data_dir / "one", data_dir / "other"
    server.ensure(one)
    neighbour = connect_client(other)
    (one / "cutline-server" / "redis.pid").write_text(str(server.status(other).pid))
    assert server.stop(one) is True
    assert server.stop(one) is False
    assert not server.status(one).running
    assert neighbour.ping()


def test_status_and_stop_create_nothing(data_dir):
    assert not server.status(data_dir).running
    assert server.stop(data_dir) is False
    assert not data_dir.exists()


def test_a_durable_caller_makes_a_relaxed_server_durable_permanently(data_dir):
    assert connect_client(data_dir, durable=False).config_get("appendfsync") == {"appendfsync": "everysec"}
    server.ensure(data_dir)
    assert connect_client(data_dir, durable=False).config_get("appendfsync") == {"appendfsync": "always"}


def test_a_snapshot_alone_is_enough_to_restore(data_dir):
    connect_client(data_dir / "old").set("key", "kept")
    server.stop(data_dir / "old")
    (data_dir / "new" / "cutline-server").mkdir(parents=True)
    (data_dir / "old/cutline-server/dump.rdb").rename(data_dir / "new/cutline-server/dump.rdb")
    connect_client(data_dir / "new").set("later", "too")
    server.stop(data_dir / "new")
    assert connect_client(data_dir / "new").mget("key", "later") == ["kept", "too"]


def test_the_environment_names_the_default_directory(data_dir, monkeypatch):
    monkeypatch.setenv("CUTLINE_DATA_DIR", str(data_dir))
    assert server.ensure() == server.status(data_dir).url


def test_a_directory_that_cannot_be_used_is_a_clear_error(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(UnsuitableServer, match="Cannot keep an embedded server in"):
        server.ensure(tmp_path / "file")
    with pytest.raises(InvalidInput, match="data_dir"):
        server.ensure("")


def test_finding_a_running_server_imports_no_large_library(data_dir):
    server.ensure(data_dir)
    imported = spawn_python(ENSURE + "; print(*sys.modules)", data_dir).communicate()[0].split()
    assert "cutline.server" in imported
    assert not {"rattler", "filelock", "numpy", "duckdb", "rich"} & set(imported)


def test_scratch_takes_settings_and_leaves_nothing():
    with server.scratch(modules=False, settings={"maxmemory": "64mb"}) as url:
        scratch = redis.from_url(url, decode_responses=True)
        settings = scratch.config_get("maxmemory", "dir", "appendonly")
        assert "bf" not in [module["name"] for module in scratch.module_list()]
    assert (settings["maxmemory"], settings["appendonly"]) == (str(64 << 20), "no")
    assert not os.path.exists(settings["dir"])
    with pytest.raises(redis.ConnectionError):
        scratch.ping()


def test_scratch_exits_with_a_killed_owner(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = (
        "import signal, cutline.server as s\nwith s.scratch() as url: print(url, flush=True); signal.pause()"
    )
    with spawn_python(code) as owner:
        scratch = redis.from_url(owner.stdout.readline().strip())
        assert scratch.ping()
        owner.kill()
    with pytest.raises(redis.ConnectionError):
        scratch.blpop("never", 4)


def test_a_bad_setting_is_reported_from_the_log():
    with (
        pytest.raises(UnsuitableServer, match="no-such-setting"),
        server.scratch(settings={"no-such-setting": 1}),
    ):
        pass
