"""A service with no configured key: its generated admin key, and what a reverse proxy can reach."""

import asyncio
import os
import pickle
import re

import httpx
import pytest

from cutline.http.app import create_app
from cutline.http.settings import ServiceSettings
from support.servers.api import assert_problem, find_generated_key
from support.servers.nginx import NGINX_BINARY, Nginx

requires_nginx = pytest.mark.skipif(
    NGINX_BINARY is None and not os.environ.get("CUTLINE_REQUIRE_SERVERS"), reason="needs nginx"
)
#: With these, a proxied request is indistinguishable from a local one.
UNDETECTABLE = 'proxy_http_version 1.1; proxy_set_header Connection "";'
ALWAYS_NEEDS_KEY = re.compile(r"/v1/profile|/bans|/export")
KEYLESS_WRITES = {
    ("put", ""),
    *(("post", end) for end in ("/scores", "/scores/batch", "/among", "/standings")),
}


@requires_nginx
@pytest.mark.parametrize("directives", ["", UNDETECTABLE], ids=["plain", "undetectable"])
def test_without_the_generated_key_nothing_is_exported_or_deleted_through_nginx(
    single_api, name, path, directives
):
    board = single_api.db.create_board(name)
    board.submit(name, 5)
    single_api.db.set_profile(name, {"email": "private"})
    with (
        Nginx(single_api.url, directives) as nginx,
        httpx.Client(base_url=nginx.url, trust_env=False) as client,
    ):
        for template, methods in client.get("/openapi.json").json()["paths"].items():
            for method, description in methods.items():
                is_keyless = (method, template.removeprefix("/v1/boards/{board}")) in KEYLESS_WRITES
                needs_key = bool(ALWAYS_NEEDS_KEY.search(template)) or not (method == "get" or is_keyless)
                assert (description["security"] == [{"key": []}]) == needs_key, (method, template)
                if needs_key:
                    reply = client.request(method, template.format(board=name, player=name, period="all"))
                    assert reply.status_code in (401, 403), (method, template)
        assert client.get(f"{path}/top?profiles=true").status_code in (401, 403)
        assert board.standing(name).score == 5 and single_api.db.profile(name) == {"email": "private"}
        headers = {"authorization": f"Bearer {single_api.generated_key}"}
        assert client.get(f"{path}/export", headers=headers).json()["player"] == name


@requires_nginx
def test_an_http_1_0_proxy_can_neither_read_nor_submit(single_api, name, path):
    board = single_api.db.create_board(name)
    with (
        Nginx(single_api.url, "proxy_http_version 1.0;") as nginx,
        httpx.Client(base_url=nginx.url, trust_env=False) as client,
    ):
        assert_problem(client.get(f"{path}/top"), 403, "forwarded", "HTTP/1.0")
        assert_problem(
            client.post(f"{path}/scores", json={"player": "a", "score": 1}), 403, "forwarded", "HTTP/1.0"
        )
    assert board.count() == 0


def test_a_local_caller_is_told_which_key_an_admin_route_needs(single_api, path):
    refusal = assert_problem(
        single_api.request_without_key("DELETE", path), 401, "unauthorized", "Authorization"
    )
    assert "printed at start-up" in refusal["detail"]
    assert single_api.log.count(single_api.generated_key) == 1


def test_the_app_factory_logs_a_generated_key_that_copies_of_its_settings_share(default_url, prefix, caplog):
    settings = ServiceSettings(default_url, prefix)
    app, key = create_app(pickle.loads(pickle.dumps(settings))), find_generated_key(caplog.text)
    assert key == settings.generated_admin_key != ServiceSettings(default_url).generated_admin_key

    async def get_status(headers):
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://localhost"
        ) as client:
            # The missing parameter is detected after authorization, and before any call to Redis.
            return (await client.delete("/v1/player", headers=headers)).status_code

    assert asyncio.run(get_status({})) == 401
    assert asyncio.run(get_status({"authorization": f"Bearer {key}"})) == 400
