import re
import subprocess

import pytest

from support.servers import RedisServer
from support.servers.api import ApiServer, assert_problem, build_serve_command

ROW = {"player": "a", "score": 1}
WRITE, READ, PASSWORD = "write-secret", "read-secret", "redis-secret"
SITE = "https://game.example"


def make_auth_header(key):
    return {"authorization": f"Bearer {key}"}


def iter_operations(api):
    """Yield every documented method and path, and whether it needs more than read access."""
    for template, methods in api.http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            writes = method != "get" and not template.endswith(("/among", "/standings"))
            writes |= template.endswith(("/bans", "/export"))
            yield method, template.format(board="nowhere", player="a", period="all"), writes


def get_startup_error(*flags, **variables):
    process = subprocess.run(
        **build_serve_command(*flags, **variables), capture_output=True, text=True, timeout=60
    )
    assert process.returncode == 1
    assert process.stderr.startswith("Error: ")
    return process.stderr


@pytest.fixture(scope="module")
def keyed_api():
    with RedisServer() as server:
        url = server.add_user("app", PASSWORD)
        with ApiServer(
            "--timeout", 20, "--allow-origin", SITE, redis_url=url, write_key=WRITE, read_key=READ
        ) as api:
            api.server = server
            yield api


def test_every_operation_needs_its_key(keyed_api):
    for method, target, writes in iter_operations(keyed_api):
        is_open = target in ("/healthz", "/readyz")
        for headers, allowed in (
            ({}, is_open),
            (make_auth_header(WRITE[:-1]), is_open),
            (make_auth_header(READ), not writes),
            (make_auth_header(WRITE), True),
        ):
            reply = keyed_api.http.request(method, target, headers=headers)
            assert (reply.status_code != 401) == allowed, (method, target, headers)
    assert keyed_api.http.get("/v1/boards").headers["www-authenticate"] == "Bearer"


def test_with_a_key_any_host_name_is_accepted(keyed_api, path):
    headers = make_auth_header(WRITE) | {"host": "scores.example"}
    assert keyed_api.http.put(path, json={}, headers=headers).status_code == 200


def test_an_allowed_site_may_read_but_not_write(keyed_api):
    def send_preflight(origin, method):
        headers = {"origin": origin, "access-control-request-method": method}
        return keyed_api.http.options(
            "/v1/boards", headers=headers | {"access-control-request-headers": "authorization"}
        )

    assert send_preflight(SITE, "GET").headers["access-control-allow-origin"] == SITE
    assert (
        send_preflight(SITE, "POST").status_code
        == send_preflight("https://other.example", "GET").status_code
        == 400
    )


def test_the_dashboard_is_open_and_runs_only_its_own_files(keyed_api):
    page = keyed_api.http.get("/")
    assert "script-src 'self';" in page.headers["content-security-policy"]
    files = re.findall(r'(?:src|href)="/?(static/[^"]+)"', page.text)
    assert files
    for file in files:
        assert WRITE not in keyed_api.http.get(f"/{file}").raise_for_status().text


def test_no_secret_appears_in_a_reply_or_the_log(keyed_api, path):
    keyed_api.http.put(path, json={}, headers=make_auth_header(WRITE))
    keyed_api.server.client.execute_command("ACL", "SETUSER", "app", "-evalsha")
    try:
        denied = keyed_api.http.post(f"{path}/scores", json=ROW, headers=make_auth_header(WRITE))
    finally:
        keyed_api.server.client.execute_command("ACL", "SETUSER", "app", "+evalsha")
    assert_problem(denied, 503, "unsuitable_server")
    assert "denied" in keyed_api.log
    texts = [
        keyed_api.http.get(route, headers=make_auth_header(READ)).text
        for route in ("/", "/openapi.json", "/metrics")
    ]
    for text in (
        denied.text,
        keyed_api.log,
        keyed_api.http.post(f"{path}/scores", headers=make_auth_header(READ)).text,
        *texts,
    ):
        assert "-secret" not in text


def test_with_a_write_key_alone_board_reads_are_open_on_localhost(plain_url, prefix):
    with ApiServer(redis_url=plain_url, prefix=prefix, write_key=WRITE) as api:
        assert api.http.get("/v1/boards").json() == []
        assert_problem(api.http.put("/v1/boards/b", json={}), 401, "unauthorized", "Authorization")
        assert_problem(api.http.get("/v1/profiles/a"), 401, "unauthorized", "Authorization")
        rebound_headers = {"host": "game.example:8000"}
        for target in ("/v1/boards", "/metrics"):
            assert_problem(api.http.get(target, headers=rebound_headers), 403, "unknown_host", "Host")
        assert api.http.get("/healthz", headers=rebound_headers).status_code == 200
        assert api.generated_key is None


def test_with_a_read_key_alone_only_the_generated_key_writes(plain_url, prefix):
    with ApiServer(redis_url=plain_url, prefix=prefix, read_key=READ) as api:
        assert_problem(
            api.request_without_key("PUT", "/v1/boards/b", json={}), 401, "unauthorized", "Authorization"
        )
        for headers in (make_auth_header(READ), {"authorization": "Bearer"}):
            assert_problem(
                api.http.put("/v1/boards/b", json={}, headers=headers), 401, "unauthorized", "Authorization"
            )
        assert api.http.put("/v1/boards/b", json={}).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [{"origin": SITE}, {"origin": "null"}, {"origin": "http://127.0.0.1:1"}, {"sec-fetch-site": "same-site"}],
)
def test_with_no_key_another_sites_page_cannot_write(single_api, headers):
    for method, target, writes in iter_operations(single_api):
        if writes:
            assert_problem(
                single_api.request_without_key(method, target, headers=headers), 403, "cross_site", "Origin"
            )
    assert (
        "access-control-allow-origin"
        not in single_api.request_without_key("GET", "/v1/boards", headers=headers).headers
    )


def test_with_no_key_its_own_page_can_write_but_a_form_cannot(single_api, name, path):
    board = single_api.db.create_board(name)
    form = single_api.request_without_key(
        "POST",
        f"{path}/scores",
        content='{"player": "b", "score": 1}',
        headers={"content-type": "text/plain"},
    )
    assert_problem(form, 415, "not_json", "Content-Type")
    single_api.request_without_key(
        "POST",
        f"{path}/scores",
        json=ROW,
        headers={"origin": single_api.url, "sec-fetch-site": "same-origin"},
    )
    assert [row.player for row in board.top()] == ["a"]


@pytest.mark.parametrize("host", ["game.example:8000", "localhost.example", "127.0.0.1.example"])
def test_with_no_key_a_name_pointed_at_loopback_gets_nothing(single_api, path, host):
    headers = {"host": host, "origin": f"http://{host}"}
    assert_problem(
        single_api.request_without_key("GET", "/v1/boards", headers=headers), 403, "unknown_host", "Host"
    )
    assert_problem(
        single_api.request_without_key("PUT", path, json={}, headers=headers), 403, "unknown_host", "Host"
    )


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "[::1]:8000", "127.0.0.1"])
def test_with_no_key_loopback_names_are_served(single_api, host):
    assert single_api.request_without_key("GET", "/v1/boards", headers={"host": host}).status_code == 200


def test_it_refuses_to_start_unsafely(plain_url):
    assert "CUTLINE_WRITE_KEY" in get_startup_error(
        "--host", "0.0.0.0", redis_url=plain_url, write_key="", read_key=READ
    )
    same = get_startup_error("--port", 0, redis_url=plain_url, write_key=WRITE, read_key=WRITE)
    assert "must differ" in same
    assert WRITE not in same


def test_it_refuses_a_port_that_another_service_has(single_api, plain_url):
    assert "cannot listen" in get_startup_error("--port", single_api.port, redis_url=plain_url)


def test_it_refuses_to_start_with_a_wrong_redis_password(keyed_api):
    message = get_startup_error(
        "--port", 0, redis_url=f"redis://app:wrong-secret@127.0.0.1:{keyed_api.server.port}"
    )
    assert "denied access" in message
    assert "wrong-secret" not in message


def test_off_loopback_it_needs_a_read_key_or_to_be_told_that_it_is_public(default_url):
    command = build_serve_command("--host", "0.0.0.0", "--port", 0, redis_url=default_url, write_key="w")
    run = subprocess.run(**command, capture_output=True, text=True, timeout=60)
    assert run.returncode == 1 and "CUTLINE_READ_KEY" in run.stderr and "--public" in run.stderr


def test_a_public_service_keeps_profiles_and_metrics_behind_a_key(default_url, db, prefix):
    db.create_board("arena").submit("a", 1)
    db.set_profile("a", {"name": "Ada"})
    private = [
        "/metrics",
        "/v1/profiles/a",
        "/v1/profile?player=a",
        "/v1/boards/arena/among?player=a&profiles=true",
    ]
    with ApiServer("--public", "--timeout", 20, redis_url=default_url, prefix=prefix, write_key="w") as api:
        assert api.http.get("/v1/boards/arena/top", headers={"host": "scores.example"}).status_code == 200
        for path in private:
            assert_problem(api.http.get(path), 401, "unauthorized", "Authorization")
            assert api.http.get(path, headers={"Authorization": "Bearer w"}).status_code == 200


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"])
def test_with_no_key_a_forwarded_request_is_refused(single_api, header):
    assert_problem(
        single_api.request_without_key("GET", "/v1/boards", headers={header: "192.0.2.1"}),
        403,
        "forwarded",
        header,
    )
