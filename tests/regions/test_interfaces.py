"""Regions through the command line and the HTTP service."""

import pytest
from click.testing import CliRunner

from cutline.cli import main
from support.servers.api import ApiServer


@pytest.mark.slow
def test_the_commands_and_the_service_show_the_backlog_and_relay_it(urls, prefix):
    def run_cli(line, region=None, status=0):
        where = ["--redis", urls[region]] if region else [f"--region={x}={urls[x]}" for x in ("east", "west")]
        result = CliRunner().invoke(main, [*line.split(), *where, "--prefix", prefix])
        assert result.exit_code == status, result.output
        return result.output

    assert "--region" in run_cli("create arena --regions east,west", "east", 1)
    run_cli("create arena --regions east,west --region east", "east")
    run_cli("submit arena ada 5", "east")
    assert "Seed it" in run_cli("relay --once", status=1)
    assert "region west lacks 1 change" in run_cli("info arena", "east")
    assert "region west lacks 1 change" in run_cli("doctor", "east")
    assert "--discard" in run_cli("drop arena --yes", "east", 1)
    with ApiServer("--redis", urls["west"], "--prefix", prefix, "--region", "west", "--timeout", 2) as api:
        assert api.http.put("/v1/boards/arena", json={"regions": ["east", "west"]}).is_success
        api.http.post("/v1/boards/arena/scores", json={"player": "bo", "score": 7})
        assert 'cutline_region_backlog{board="arena",region="east"} 1.0' in api.http.get("/metrics").text
        refused = api.http.delete("/v1/boards/arena")
        assert refused.status_code == 409 and "discard" in refused.json()["detail"]
        compare = f"audit arena --compare west={urls['west']}"
        assert "Changes were in flight" in run_cli(compare, "east")
        assert run_cli("relay --once") == "Carried 2 changes\n"
        assert run_cli(compare, "east") == "ok: 2 players\n"
        assert run_cli("relay arena --seed west --from east") == "Seeded west with arena\n"
        assert api.http.get("/v1/boards/arena/players/ada").json()["rank"] == 2
        reply = api.http.post("/v1/boards/arena/periods/all/close")
        assert (reply.status_code, reply.json()["code"]) == (409, "not_final")
    assert run_cli("relay arena --retire west") == "Retired west from arena\n"


def test_the_command_and_the_service_drop_unrelayed_changes_with_discard(create_regions):
    region_group = create_regions()
    for region in region_group.regions:
        region_group[region].submit("ada", 1)
    arguments = [
        "drop",
        "arena",
        "--yes",
        "--discard",
        "--redis",
        region_group.urls["east"],
        "--prefix",
        region_group.prefix,
    ]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    with ApiServer("--redis", region_group.urls["west"], "--prefix", region_group.prefix) as api:
        assert api.http.delete("/v1/boards/arena?discard=true").status_code == 204
    assert region_group.dbs["east"].boards() == region_group.dbs["west"].boards() == []
