"""Formats the argument names in library errors as the running command's flags."""

import shlex

import click

from cutline.errors import CutlineError
from cutline.model.keywords import format_for_python

_COMMAND_BY_CALL = {
    "export()": "`cutline export`",
    "top()": "`cutline top`",
    "db.unban()": "`cutline unban --everywhere`",
    "board.promote()": "`cutline promoter`",
}


def format_as_flag(name: str, value: object) -> str:
    if name in _COMMAND_BY_CALL:
        return _COMMAND_BY_CALL[name]
    context = click.get_current_context(silent=True)
    return (context and _find_flag(context.command, name, value)) or format_for_python(name, value)


def format_cli_error(command: click.Command | None, error: CutlineError) -> str:
    """Return the error's message, with a leading argument name replaced by its flag."""
    first, _, rest = str(error).partition(" ")
    flag = command and first == getattr(error, "field", None) and _find_flag(command, first, None)
    return f"{flag} {rest}" if flag else str(error)


def _find_flag(command: click.Command, name: str, value: object) -> str | None:
    options = {option.name: option for option in command.params}
    # `import` has a flag for the board's tiebreak option, which takes a value, and one for its column.
    option = (value is None and options.get(f"{name}_column")) or options.get(name)
    if not isinstance(option, click.Option):
        return None
    flag = max(option.secondary_opts if value is False else option.opts, key=len)
    if isinstance(value, dict):
        value = "".join(f"{word}={score}" for word, score in value.items())
    return flag if value is None or option.is_flag else f"{flag} {shlex.quote(str(value))}"
