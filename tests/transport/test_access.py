"""Connecting to a database: URLs, clients, TLS, ACL users and prefixes."""

import re
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import cutline
from cutline.server import find_module
from support.servers import (
    HOST,
    LocalCluster,
    RedisServer,
    TlsServer,
    get_redis70_binary,
    get_redis_binary,
    get_valkey_binary,
)
from support.workload import BOARD_OPTIONS, assert_board_matches, run_cli

OPERATIONS_PAGE = Path(__file__).parents[2] / "docs" / "operations.md"
SCORES = {f"p{n}": n for n in range(200)}


def exercise_database(db):
    board = db.create_board("sums", **BOARD_OPTIONS, exact=5, shards=2, periods=["all", "daily"])
    board.submit_many(SCORES)
    board.submit("gone", 500, idempotency_key="once")
    db.set_profile("gone", {"name": "Gone"})
    board.ban("gone")
    db.erase("gone")
    assert board.audit(repair=True).ok
    assert next(board.watch(1))[0].player == "p199"
    assert_board_matches(board, SCORES)
    return board


def read_documented_rules(user):
    (rules,) = re.findall(rf"^ACL SETUSER {user} on \S+ (.*)$", OPERATIONS_PAGE.read_text(), re.MULTILINE)
    return ["resetkeys", "resetchannels", "-@all", *rules.split()]


def format_error_text(error):
    return "".join(line for line in traceback.format_exception(error) if not line.startswith("  File"))


def test_a_client_supplies_its_address_and_database_but_not_its_other_settings(connect, package, server):
    client = package.Redis(
        host=HOST, port=server.port, db=3, decode_responses=True, protocol=3, max_connections=1
    )
    exercise_database(connect(client))
    assert list(server.client.info("keyspace")) == ["db3"]


@pytest.mark.parametrize("kind", ["RedisCluster", "Redis"])
def test_a_cluster_is_found_from_either_kind_of_client(connect, package, cluster_url, prefix, kind):
    client = getattr(package, kind)(host=HOST, port=urlsplit(cluster_url).port, decode_responses=True)
    db = connect(client, prefix=prefix)
    exercise_database(db)
    assert db.create_board("default").options.shards == 16


@pytest.mark.slow
def test_tls_works_and_an_untrusted_certificate_is_refused(connect):
    with TlsServer() as server:
        exercise_database(connect(server.url))
        assert "p199" in run_cli("top", "sums", "-n", 1, "--redis", server.url).stdout
        with pytest.raises(cutline.Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            connect(f"rediss://{HOST}:{server.port}", timeout=0.9)


@pytest.fixture(scope="module")
def tls_cluster():
    with TlsServer() as tls_server:
        names = ("tls-cert-file", "tls-key-file")
        settings = {name: tls_server.data_directory / tls_server.settings[name] for name in names}
        settings |= {"tls-auth-clients": "no", "tls-ca-cert-file": tls_server.ca_path}
        with LocalCluster(settings, tls=True) as cluster:
            for node in cluster.nodes:
                node.add_user("game", "secret", *read_documented_rules("game"))
                node.add_user("lost", "secret", "-cluster")
            yield cluster, tls_server.url.replace(str(tls_server.port), str(cluster.nodes[0].port), 1)


def test_a_cluster_works_over_tls_with_an_acl_user(connect, tls_cluster):
    cluster, url = tls_cluster
    db = connect(url.replace("//", "//game:secret@", 1))
    exercise_database(db)
    db.drop_board("sums")
    with pytest.raises(cutline.UnsuitableServer, match=r"cluster\|slots"):
        connect(url.replace("//", "//lost:secret@", 1))
    with pytest.raises(cutline.UnsuitableServer, match="by host and port"):
        connect(cluster.nodes[0].unix_url)


@pytest.mark.parametrize("binary", [get_redis_binary, get_redis70_binary, get_valkey_binary])
def test_the_documented_acl_users_can_do_their_jobs_and_no_more(binary):
    with RedisServer(binary=binary(), modules=bool(find_module())) as server:
        writer = server.add_user("game", "secret", *read_documented_rules("game"))
        reader = server.add_user("viewer", "secret", *read_documented_rules("viewer"))
        with cutline.connect(writer) as db, cutline.connect(reader) as reader_db:
            exercise_database(db)
            board = reader_db.board("sums")
            assert_board_matches(board, SCORES)
            assert len(board.around("p50", 2)) == 5
            assert [entry["reason"] for entry in server.client.acl_log()] == []
            with pytest.raises(cutline.UnsuitableServer, match="also needs"):
                board.submit("ada", 1)
            db.drop_board("sums")
        with pytest.raises(cutline.UnsuitableServer), cutline.connect(writer, prefix="other") as db:
            db.boards()


@pytest.mark.parametrize("denied", ["ZREM", "SISMEMBER"])
def test_a_user_denied_one_command_of_a_script_cannot_half_apply_a_write(connect, server, denied):
    board = exercise_database(connect(server.url))
    limited = connect(server.add_user("limited", "secret", f"-{denied}")).board("sums")
    with pytest.raises(cutline.UnsuitableServer, match=f"also needs {denied}"):
        limited.submit("p199", -150)
    assert_board_matches(board, SCORES)


def test_a_user_without_channels_can_write_and_watch(connect, server):
    board = connect(server.add_user("quiet", "secret", "resetchannels")).create_board("arena")
    board.submit("ada", 1)
    tops = board.watch(1)
    assert next(tops)[0].player == "ada"
    board.submit("bo", 2)
    assert next(tops)[0].player == "bo"


@pytest.mark.parametrize(
    ("url", "error", "expected_message"),
    [
        ("redis://:hunter2@{address}", cutline.UnsuitableServer, "denied access"),
        ("redis://{address}", cutline.UnsuitableServer, "denied access"),
        ("redis://user:hunter2/x@{address}", cutline.InvalidInput, "percent-encode"),
        ("redis://:hunter2@{address}?colour=red", cutline.InvalidInput, "options"),
        ("http://:hunter2@{address}", cutline.InvalidInput, "starts with"),
        ("redis+sentinel://:hunter2@{address}", cutline.InvalidInput, "service"),
        (
            "redis+sentinel://:hunter2@{address}/boards?sentinel_password=hunter2",
            cutline.Unavailable,
            "boards",
        ),
    ],
)
def test_a_wrong_url_names_the_cause_and_never_the_password(connect, url, error, expected_message):
    with (
        RedisServer({"requirepass": "right"}) as server,
        pytest.raises(error, match=expected_message) as refusal,
    ):
        connect(url.format(address=f"{HOST}:{server.port}"), timeout=0.6)
    assert "hunter2" not in format_error_text(refusal.value)


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"timeout": True},
        {"read_only": "no"},
        {"prefix": "a{b}"},
        {"replicas": True},
        {"wait": 1},
    ],
)
def test_a_bad_option_is_named(plain_url, options):
    with pytest.raises(cutline.InvalidInput) as refusal:
        cutline.connect(plain_url, **options)
    assert refusal.value.field == next(iter(options))


def test_prefixes_isolate_databases(server):
    with (
        cutline.connect(server.url, prefix="game*") as one,
        cutline.connect(server.url, prefix="game") as other,
    ):
        board = exercise_database(other)
        assert one.boards() == []
        exercise_database(one)
        one.drop_board("sums")
        assert_board_matches(board, SCORES)
    others = {key for key in server.client.scan_iter() if not key.startswith("game:")}
    assert others == {"game*:{catalog}erased"}
