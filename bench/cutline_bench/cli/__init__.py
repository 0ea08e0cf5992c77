"""The `cutline-bench` command."""

import click

from cutline.cli import LazyGroup

#: Each command's "module:function" under cutline_bench.
COMMANDS = {
    "run": "cli.speed:run",
    "memory": "cli.speed:memory",
    "shards": "cli.speed:shards",
    "segments": "cli.speed:segments",
    "scale": "cli.speed:scale",
    "accuracy": "cli.accuracy:accuracy",
    "plan": "cli.plan:plan",
    "verify": "cli.verify:verify",
    "http": "web.command:http",
}


@click.group(
    cls=LazyGroup,
    package="cutline_bench",
    import_paths=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="cutline")
def main() -> None:
    """Measure Cutline beside plain Redis, and plan what a board will cost.

    Each run has a throwaway server, unless --redis names yours.
    """
