"""Formats argument and call names for error messages, in the syntax of the calling interface."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal

#: The calls that errors suggest.
SuggestedCall = Literal["export()", "top()", "db.unban()", "board.promote()"]


def format_for_python(name: str, value: object) -> str:
    if name.endswith("()"):
        return name
    return f"`{name}`" if value is None else f"{name}={value!r}"


keyword_formatter: ContextVar[Callable[[str, object], str]] = ContextVar(
    "keyword_formatter", default=format_for_python
)


def format_keyword(name: str, value: object = None) -> str:
    """Return the argument `name` as the caller would write it, with `value` if one is suggested."""
    return keyword_formatter.get()(name, value)


def format_call(name: SuggestedCall) -> str:
    return format_keyword(name)
