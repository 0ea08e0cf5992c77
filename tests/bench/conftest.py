import json

import pytest
from click.testing import CliRunner

from cutline_bench.cli import main
from cutline_bench.environment import open_environment


@pytest.fixture
def bench():
    """A function that runs a command line, asserts its exit `status` and returns the result."""

    def run(line, *extra_arguments, status=0):
        result = CliRunner().invoke(main, [*line.split(), *map(str, extra_arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def report(bench):
    return lambda line, *extra_arguments: json.loads(bench(line, *extra_arguments, "--json").stdout)


@pytest.fixture
def bench_env(default_url):
    with open_environment(default_url) as environment:
        yield environment
