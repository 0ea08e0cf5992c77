"""docs/http.md against the service that it describes."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "http.md").read_text()


@pytest.mark.skipif(shutil.which("curl") is None, reason="needs curl")
def test_the_curl_session_prints_what_is_shown(single_api, path):
    session = re.findall(r"^\$ (curl .*)\n(\{.*)?", MANUAL, re.MULTILINE)
    assert session
    for command, expected_output in session:
        command = command.replace("localhost:8000/v1/boards/arena", single_api.url + path)
        run = subprocess.run(f"{command} --noproxy '*'", shell=True, capture_output=True, text=True)
        assert (run.returncode, run.stdout) == (0, expected_output), command


def test_every_path_and_metric_is_listed(single_api):
    for path in single_api.http.get("/openapi.json").json()["paths"]:
        assert f"{path.removeprefix('/v1/boards/{board}') or path}`" in MANUAL
    served = re.findall(r"^# TYPE (\w+)", single_api.http.get("/metrics").text, re.MULTILINE)
    assert set(served) <= set(re.findall(r"`(cutline_\w+)`", MANUAL))
