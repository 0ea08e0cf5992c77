"""The `cutline` command. Each module has a few subcommands, and only the one that runs is imported."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import click

from cutline.cli.flags import format_as_flag, format_cli_error
from cutline.cli.output import escape_controls
from cutline.errors import CutlineError
from cutline.model.keywords import keyword_formatter

#: Each command's "module:function" under cutline.cli, in the order of --help.
COMMANDS = {
    "among": "reads:rank_friends",
    "archive": "archive:archive_board",
    "around": "reads:list_neighbours",
    "audit": "maintenance:audit_board",
    "ban": "moderation:ban_player",
    "bans": "moderation:list_bans",
    "boards": "boards:list_boards",
    "close": "moderation:close_period",
    "compare": "compare:compare_distributions",
    "configure": "boards:configure_board",
    "copy": "boards:copy_board",
    "count": "reads:count_players",
    "create": "boards:create_board",
    "demo": "demo:run_demo",
    "doctor": "doctor:diagnose_deployment",
    "drop": "boards:drop_board",
    "erase": "moderation:erase_player",
    "export": "export:export_board",
    "import": "imports:import_scores",
    "info": "maintenance:show_info",
    "journal": "journal:manage_journal",
    "move": "writes:move_player",
    "next-badge": "standings:show_next_badge",
    "page": "reads:list_page",
    "percentile": "standings:show_percentile",
    "periods": "reads:list_periods",
    "profile": "writes:manage_profile",
    "promoter": "maintenance:run_promoter",
    "rank": "standings:show_rank",
    "relay": "relay:run_relay",
    "remove": "writes:remove_player",
    "reopen": "moderation:reopen_period",
    "restore": "archive:restore_archive",
    "segments": "reads:count_segments",
    "serve": "serve:serve_http",
    "server": "server:manage_server",
    "set": "writes:set_score",
    "stats": "distributions:show_statistics",
    "submit": "writes:submit_score",
    "top": "reads:list_top",
    "unban": "moderation:unban_player",
    "watch": "reads:watch_top",
}


class LazyGroup(click.Group):
    """Imports only the command that runs, and reports Cutline's errors on standard error, with status 1."""

    def __init__(self, *, package: str, import_paths: Mapping[str, str], **attributes: Any) -> None:
        super().__init__(**attributes)
        self._package, self._import_paths = package, import_paths

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._import_paths)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._import_paths:
            return None
        module, function = self._import_paths[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"{self._package}.{module}"), function)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        formatter_token = keyword_formatter.set(format_as_flag)
        try:
            return super().invoke(ctx)
        except CutlineError as error:
            message = format_cli_error(self.get_command(ctx, ctx.invoked_subcommand or ""), error)
            raise click.ClickException("\n".join(map(escape_controls, message.split("\n")))) from error
        except BrokenPipeError:
            # The reader, such as `head`, has closed the pipe. Python must not try to flush again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        finally:
            keyword_formatter.reset(formatter_token)


@click.group(
    cls=LazyGroup,
    package=__name__,
    import_paths=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="cutline")
def main() -> None:
    """Exact ranks for the top of a leaderboard, and bounded percentiles for everyone else.

    Commands use --redis or CUTLINE_REDIS_URL, or else the embedded server under CUTLINE_DATA_DIR.
    """
