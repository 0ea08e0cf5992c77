"""Commands on the embedded server."""

import click

import cutline.server
from cutline.cli.arguments import json_option
from cutline.cli.output import escape_controls, print_json


@click.group("server")
def manage_server() -> None:
    """Inspect or stop the embedded server under CUTLINE_DATA_DIR."""


@manage_server.command("status")
@json_option
def show_status(as_json: bool) -> None:
    """Show whether the server is running, and where. This does not start it."""
    status = cutline.server.status()
    if as_json:
        return print_json(status._asdict() | {"data_dir": escape_controls(status.data_dir)})
    click.echo(f"{'Running' if status.running else 'Not running'} in {escape_controls(status.data_dir)}")
    if status.memory_bytes is not None:
        click.echo(
            f"{status.version} {'with' if status.modules else 'without'} the t-digest and count-min module"
        )
        click.echo(f"process {status.pid}, {status.memory_bytes / 2**20:,.1f} MiB in use")
        click.echo(status.url)
    return None


@manage_server.command("stop")
def stop_server() -> None:
    """Save the data and stop the server. The next command that needs it starts it again."""
    directory = escape_controls(cutline.server.status().data_dir)
    click.echo(
        f"Stopped the server in {directory}"
        if cutline.server.stop()
        else f"No server is running in {directory}"
    )
