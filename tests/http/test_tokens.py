"""The admin key, and players' tokens."""

import time

import jwt
import pytest

import cutline
from cutline.http.settings import ServiceSettings
from support.servers.api import ApiServer, assert_problem

ADMIN, WRITE, SECRET, SITE = "admin-secret", "write-secret", "s" * 32, "https://game.example"
FOR_PLAYERS = {"players/{player}", "standing", "around", "among", "next-badge", "badge.svg", "top", "events"}


def make_auth_header(key):
    return {"authorization": f"Bearer {key}"}


def make_token(secret=SECRET, algorithm="HS256", **claims):
    claims = {"sub": "ada", "boards": ["arena"], "exp": time.time() + 600} | claims
    return jwt.encode(
        {name: claim for name, claim in claims.items() if claim is not None},
        secret and jwt.Key.load(secret, algorithm),
        algorithm,
    )


@pytest.fixture(scope="module")
def token_api(default_url):
    variables = {"admin_key": ADMIN, "write_key": WRITE, "token_secret": SECRET, "prefix": "tokens"}
    with ApiServer("--timeout", 20, "--allow-origin", SITE, redis_url=default_url, **variables) as api:
        with cutline.connect(default_url, prefix="tokens") as db:
            for name in ("arena", "are"):
                db.create_board(name).submit_many({"ada": 1, "bo": 2, 7: 3})
            api.db = db
            yield api
        assert "eyJ" not in api.log and "Traceback" not in api.log


def iter_operations(api):
    for template, methods in api.http.get("/openapi.json").json()["paths"].items():
        yield from (
            (method, template, methods[method])
            for method in methods
            if template.startswith(("/v1", "/metrics"))
        )


def test_the_write_key_cannot_manage_and_the_admin_key_can_do_everything(token_api):
    admin_operations = set()
    for method, template, _ in iter_operations(token_api):
        target = template.format(board="nowhere", player="nobody", period="all")
        assert token_api.http.request(method, target).status_code == 401
        assert token_api.http.request(method, target, headers=make_auth_header(ADMIN)).status_code != 401
        if token_api.http.request(method, target, headers=make_auth_header(WRITE)).status_code == 401:
            admin_operations.add(f"{method} {template.removeprefix('/v1/boards/{board}')}".strip())
    bans = {
        f"{method} {stem}/{end}"
        for method in ("put", "delete")
        for stem in ("", "/v1")
        for end in ("ban", "bans/{player}")
    }
    assert admin_operations == bans | {
        *("patch", "delete", "get /export", "get /bans", "get /v1/bans", "delete /v1/player"),
        *("post /periods/{period}/close", "post /periods/{period}/reopen", "delete /periods/{period}"),
        "delete /v1/players/{player}",
    }
    forced = token_api.http.delete("/v1/boards/arena/players/bo?force=true", headers=make_auth_header(WRITE))
    assert "admin key" in assert_problem(forced, 401, "unauthorized", "Authorization")["detail"]


def test_a_token_opens_only_the_players_reads(token_api):
    for method, template, described in iter_operations(token_api):
        end = template.removeprefix("/v1/boards/{board}/")
        allowed = end in FOR_PLAYERS and (method == "get" or end == "among")
        assert ({"token": []} in described["security"]) == allowed
        takes_player = any(
            parameter["name"] == "player" and parameter["in"] == "query"
            for parameter in described["parameters"]
        )
        query = {"player": "ada"} if takes_player else {}
        for board, sent, status in [
            ("arena", {"headers": make_auth_header(make_token()), "params": query}, 200 if allowed else 403),
            ("arena", {"params": query | {"token": make_token()}}, 200 if allowed else 403),
            ("are", {"headers": make_auth_header(make_token()), "params": query}, 403),
        ]:
            target = template.format(board=board, player="ada", period="all")
            body = {"players": ["ada", "bo"]} if method == "post" else None
            with token_api.http.stream(method, target, json=body, **sent) as reply:
                assert reply.status_code == status, (method, target)


def test_a_token_is_one_players_and_shows_no_profiles(token_api):
    for target in (
        "players/bo",
        "standing?player=bo",
        "around?player=bo",
        "badge.svg?player=bo",
        "next-badge?player=bo",
    ):
        assert_problem(
            token_api.http.get(f"/v1/boards/arena/{target}", headers=make_auth_header(make_token())),
            403,
            "forbidden",
            "player",
        )
    assert_problem(
        token_api.http.get("/v1/boards/arena/top?profiles=true", headers=make_auth_header(make_token())),
        403,
        "forbidden",
        "profiles",
    )
    assert (
        token_api.http.get("/v1/boards/arena/players/7", headers=make_auth_header(make_token(sub=7))).json()[
            "rank"
        ]
        == 1
    )
    assert token_api.http.get(f"/v1/boards/arena/top?token={WRITE}").status_code == 401


@pytest.mark.parametrize(
    ("token_options", "expected_message"),
    [
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "needs the claims"),
        ({"sub": None}, "needs the claims"),
        ({"boards": "arena"}, "needs the claims"),
        ({"nbf": 2**33}, "not valid yet"),
        ({"exp": 1_800_000_000_000}, "exp=1800000000000, which must be in seconds, not milliseconds"),
        ({"nbf": 1_800_000_000_000}, "nbf=1800000000000, which must be in seconds"),
        ({"exp": float("nan")}, "exp=nan"),
        ({"segments": "country"}, "$.segments"),
        ({"aud": "other"}, "names an audience"),
        ({"secret": "t" * 32}, "signed with HS256"),
        ({"secret": None, "algorithm": "none"}, "signed with HS256"),
    ],
)
def test_a_bad_token_is_refused_and_not_repeated(token_api, token_options, expected_message):
    reply = token_api.http.get("/v1/boards/arena/top", params={"token": make_token(**token_options)})
    assert (
        expected_message in assert_problem(reply, 401, "unauthorized", "Authorization")["detail"]
        and "eyJ" not in reply.text
    )


def test_the_clock_leeway_applies_to_nbf_and_iat_but_not_to_exp(token_api):
    for claim, offset_s, expected_status in (("nbf", 30, 200), ("iat", 30, 200), ("exp", -2, 401)):
        headers = make_auth_header(make_token(**{claim: int(time.time()) + offset_s}))
        assert token_api.http.get("/v1/boards/arena/top", headers=headers).status_code == expected_status


@pytest.mark.slow
def test_a_stream_ends_with_its_token_which_is_then_refused(token_api):
    short_lived = {"token": make_token(exp=int(time.time()) + 3)}
    assert "event: top" in token_api.http.get("/v1/boards/arena/events", params=short_lived).text
    time.sleep(0.1)
    assert token_api.http.get("/v1/boards/arena/top", params=short_lived).status_code == 401


def test_a_page_may_post_a_list_of_friends_but_no_score(token_api):
    preflight_headers = {"origin": SITE, "access-control-request-method": "POST"}
    preflight_headers["access-control-request-headers"] = "authorization, content-type"
    statuses = [
        token_api.http.options(f"/v1/boards/arena/{end}", headers=preflight_headers).status_code
        for end in ("among", "standings", "scores")
    ]
    assert statuses == [200, 200, 400]


def test_metrics_have_scores_and_badges_of_every_board(token_api):
    for number in range(205):
        token_api.db.create_board(f"many{number:03}").submit_many({"a": 1, "b": 2})
    for _ in range(20):
        if "cutline_boards_unreported 0.0" in (
            text := token_api.http.get("/metrics", headers=make_auth_header(WRITE)).text
        ):
            break
    assert 'cutline_score{board="many204",quantile="0.99"} 2.0' in text and "cutline_boards 207.0" in text
    assert 'cutline_badge_score{badge="Top 50%",board="many204"} 3.0' in text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"token_secret": "short"}, "32 bytes or more"),
        ({"token_secret": SECRET, "read_key": SECRET}, "cannot be the token secret"),
        ({"admin_key": WRITE, "write_key": WRITE}, "must differ"),
    ],
)
def test_keys_that_would_guard_nothing_are_refused(keys, message):
    with pytest.raises(cutline.InvalidInput, match=message):
        ServiceSettings("redis://unused", **keys)
