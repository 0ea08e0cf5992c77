"""The Compose file and the Dockerfile, without a Docker engine: their own commands, run directly."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest
import redis

import cutline
from cutline.demo.service import HOST, find_free_port, run_cutline_service, run_service
from cutline.errors import UnsuitableServer
from cutline.server import conda, find_module
from support.servers import get_redis_binary, wait_until

ROOT = Path(__file__).parents[2]
KEY = "writer-0123456789"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
PLAIN_ENV = {name: value for name, value in os.environ.items() if not name.startswith("CUTLINE_")}


@pytest.fixture(scope="module")
def compose(find_program):
    try:
        binary = conda.install_package("docker-compose >=2") / "bin" / "docker-compose"
    except UnsuitableServer:
        binary = find_program("docker-compose")

    def run_compose_config(*options, **variables):
        command = [binary, "--env-file", os.devnull, *options, "config", "--format", "json"]
        return subprocess.run(command, cwd=ROOT, env=PLAIN_ENV | variables, capture_output=True, text=True)

    return run_compose_config


@pytest.fixture(scope="module")
def services(compose):
    run = compose("--profile", "load", CUTLINE_WRITE_KEY=KEY)
    assert run.returncode == 0 and not run.stderr, run.stderr
    return json.loads(run.stdout)["services"]


def test_it_refuses_to_start_without_a_write_key(compose):
    run = compose()
    assert run.returncode != 0 and "CUTLINE_WRITE_KEY" in run.stderr


def test_only_the_api_and_locust_are_published_and_only_on_loopback(services, compose):
    published = {
        name: [port["host_ip"] for port in service.get("ports", [])] for name, service in services.items()
    }
    assert published == {"redis": [], "api": [HOST], "locust": [HOST]}
    assert set(json.loads(compose(CUTLINE_WRITE_KEY=KEY).stdout)["services"]) == {"redis", "api"}


def test_the_second_region_has_its_own_redis_and_a_relay_to_the_first(compose):
    services = json.loads(compose("--profile", "regions", CUTLINE_WRITE_KEY=KEY).stdout)["services"]
    environments = [services[name]["environment"] for name in ("api", "api-west")]
    pairs = [
        f"{environment['CUTLINE_REGION']}={environment['CUTLINE_REDIS_URL']}" for environment in environments
    ]
    assert services["relay"]["command"] == ["relay", "--region", pairs[0], "--region", pairs[1]]
    assert services["redis-west"]["volumes"] != services["redis"]["volumes"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == [
        HOST,
        HOST,
    ]


def test_the_image_is_built_from_the_whole_package_and_nothing_else():
    copied = {path for line in re.findall(r"^COPY ([^-].*) \S+$", DOCKERFILE, re.M) for path in line.split()}
    ignored = (ROOT / ".dockerignore").read_text().splitlines()
    packages = re.findall(r'"(\w+)/cutline\w*"', (ROOT / "pyproject.toml").read_text())
    assert copied == {"pyproject.toml", "README.md", *packages}
    assert "*" in ignored and copied == {line[1:] for line in ignored if line.startswith("!")}


class Stack:
    """The services as plain processes. Only addresses and paths differ from the file's."""

    def __init__(self, services, volume):
        self.services, self.volume = services, volume
        self.redis_port, self.api_port = str(find_free_port()), find_free_port()
        self.programs = get_redis_binary().path.parent

    def redis_is_healthy(self):
        _, program, *arguments = self.services["redis"]["healthcheck"]["test"]
        command = [shutil.which(program, path=self.programs), "-p", self.redis_port, *arguments]
        return subprocess.run(command, capture_output=True).returncode == 0

    def api_is_healthy(self):
        _, _, flag, code = self.services["api"]["healthcheck"]["test"]
        command = [sys.executable, flag, code.replace(":8000", f":{self.api_port}")]
        return subprocess.run(command, capture_output=True).returncode == 0

    @contextmanager
    def redis(self):
        """Run the Redis service, and kill it when the block ends."""
        service = self.services["redis"]
        (mount,) = service["volumes"]
        words = service["entrypoint"] + service["command"]
        command = [word.replace("$$", "$").replace(mount["target"], self.volume) for word in words]
        # The image's own entry point loads the modules, and runs the command.
        command += ["--loadmodule", find_module()] if find_module() else []
        image_entry = Path(self.volume, "docker-entrypoint.sh")
        image_entry.write_text('#!/bin/sh\nexec "$@"\n')
        image_entry.chmod(0o700)
        env = PLAIN_ENV | {"LC_ALL": "C", "PATH": f"{self.volume}:{self.programs}:{os.environ['PATH']}"}
        command += ["--bind", HOST, "--port", self.redis_port]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env) as process:
            try:
                wait_until(self.redis_is_healthy)
                with redis.Redis(HOST, self.redis_port, decode_responses=True) as client:
                    yield client
            finally:
                process.kill()

    def api(self):
        entry, default = (
            json.loads(re.search(rf"^{n} (.*)", DOCKERFILE, re.M)[1]) for n in ("ENTRYPOINT", "CMD")
        )
        service = self.services["api"]
        here = {"0.0.0.0": HOST, str(service["ports"][0]["target"]): str(self.api_port)}
        assert here.keys() <= set(default)
        command = [sys.executable, "-m", *entry, *(here.get(word, word) for word in default)]
        env = {
            name: value.replace("//redis:6379", f"//{HOST}:{self.redis_port}")
            for name, value in service["environment"].items()
        }
        return run_service("the API", command, PLAIN_ENV | env, self.api_port)


@pytest.mark.slow
def test_the_stack_serves_reports_its_health_and_keeps_scores_through_a_crash(services, tmp_path):
    stack = Stack(services, str(tmp_path))
    with httpx.Client(trust_env=False) as client, ExitStack() as api:
        with stack.redis() as store:
            board = api.enter_context(stack.api()).url + "/v1/boards/arena"
            assert stack.api_is_healthy()
            assert client.put(board, json={}).status_code == 401
            client.headers["Authorization"] = f"Bearer {KEY}"
            client.put(board, json={}).raise_for_status()
            client.post(f"{board}/scores", json={"player": "ada", "score": 4200}).raise_for_status()
            del client.headers["Authorization"]
            settings = store.config_get("save", "maxmemory-policy", "dir")
            assert settings["save"] and settings["maxmemory-policy"] == "noeviction"
            assert Path(settings["dir"]) == tmp_path.resolve()
            wait_until(lambda: store.info("persistence")["aof_buffer_length"] == 0)
        assert not stack.redis_is_healthy() and not stack.api_is_healthy()
        with stack.redis():
            wait_until(stack.api_is_healthy)
            wait_until(lambda: client.get(f"{board}/players/ada").json().get("score") == 4200)


@pytest.mark.parametrize("torn_bytes", [1, 9, 2000])
def test_half_of_a_write_is_not_applied_after_a_crash(services, tmp_path, torn_bytes):
    stack = Stack(services, str(tmp_path))
    for run, players in enumerate([range(50), range(50, 100), ()]):
        with stack.redis() as store, cutline.connect(f"redis://{HOST}:{stack.redis_port}") as db:
            board = db.create_board("arena")
            board.submit_many((n, n) for n in players)
            assert board.count() == len(board.top(1000)) == (100 if run else 50) and board.audit().ok
            if not run:
                board.submit_many((f"dead{n}", n) for n in range(100))
            wait_until(lambda: store.info("persistence")["aof_buffer_length"] == 0)
        if not run:
            (log,) = tmp_path.glob("appendonlydir/*.incr.aof")
            content = log.read_bytes()
            log.write_bytes(content[: content.index(b"EXEC\r\n", content.index(b"dead0")) + 6 - torn_bytes])


@pytest.mark.skipif(find_spec("locust") is None, reason="needs the `bench` extra")
@pytest.mark.slow
def test_the_locust_profile_fills_a_board_and_sends_the_mix(services, db, default_url, prefix, tmp_path):
    locust = services["locust"]
    (mount,) = locust["volumes"]
    with run_cutline_service(default_url, prefix, CUTLINE_WRITE_KEY=KEY) as service:
        here = {mount["target"]: mount["source"], "http://api:8000": service.url}
        assert here.keys() <= set(locust["command"])
        command = [sys.executable, "-m", "locust", *(here.get(word, word) for word in locust["command"])]
        command += ["--headless", "-u", "4", "-r", "4", "-t", "2s", "--players", "1500", "--json"]
        env = PLAIN_ENV | locust["environment"]
        run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    counts = {row["name"]: row["num_requests"] for row in json.loads(run.stdout)}
    assert counts["top"] > 0.7 * sum(counts.values())
    assert db.board("load-test").count() == 1500
