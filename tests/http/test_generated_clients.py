"""Clients that two generators make from the OpenAPI document compile, and one runs a season."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.slow
def test_generated_typescript_compiles_and_runs_a_season(single_api, name, find_program, tmp_path):
    def run_command(*arguments):
        process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    shutil.copytree(Path(__file__).with_name("typescript"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "openapi.json").write_bytes(single_api.http.get("/openapi.json").content)
    run_command(
        find_program("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"
    )
    tools = tmp_path / "node_modules" / ".bin"
    run_command(tools / "openapi-typescript", "openapi.json", "--output", "schema.d.ts")
    run_command(tools / "openapi-ts", "--input", "./openapi.json", "--output", "hey")
    options = "--strict", "--target", "es2022", "--module", "es2022", "--moduleResolution", "bundler"
    run_command(tools / "tsc", *options, "--skipLibCheck", "season.ts", "hey.ts")
    output = run_command(find_program("node"), "season.js", single_api.url, name, single_api.generated_key)
    assert json.loads(output) == {"push": "Top 50%", "paid": ["di", "ada"]}
