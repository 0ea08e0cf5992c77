import subprocess
import sys
from pathlib import Path

import pytest

from cutline.model.options import MUTABLE_OPTIONS, Options
from support.servers.api import ApiServer

SHIPPED = Path(__file__).parents[2] / "schemathesis.toml"
# So that requests reach a board with players, which stays.
ON_A_BOARD = """
[parameters]
"path.board" = "arena"

[[operations]]
include-operation-id = ["drop_board", "create_board"]
parameters = { "path.board" = "spare" }
"""


@pytest.mark.slow
def test_schemathesis_finds_no_fault(default_url, prefix, db, tmp_path):
    db.create_board("arena", exact=20, periods=["all", "daily"]).submit_many((i, i * 1.5) for i in range(500))
    (tmp_path / "schemathesis.toml").write_text(SHIPPED.read_text() + ON_A_BOARD)
    with ApiServer("--timeout", 20, redis_url=default_url, prefix=prefix, write_key="key") as api:
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        command += [f"{api.url}/openapi.json", "--header", "Authorization: Bearer key", "--seed", "1"]
        command += ["--max-examples", "5", "--phases", "coverage,fuzzing"]
        command += ["--suppress-health-check", "all", "--no-color", "--request-timeout", "60"]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr + api.log
        assert 'route="/v1/boards/{board}/scores",status="200"' in api.http.get("/metrics").text


def test_the_document_offers_every_board_option(single_api):
    schemas = single_api.http.get("/openapi.json").json()["components"]["schemas"]
    assert set(schemas["NewBoard"]["properties"]) == set(Options.__struct_fields__)
    assert set(schemas["BoardChanges"]["properties"]) == set(MUTABLE_OPTIONS)
