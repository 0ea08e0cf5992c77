"""Lazy imports of the packages that Cutline's extras install."""

from importlib import import_module
from typing import Any

from cutline_base.errors import MissingExtra


def import_optional(module: str, extra: str) -> Any:
    """Import `module`, or raise `MissingExtra` with the command that installs `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(f"this needs {module}: install it with pip install 'cutline[{extra}]'") from error
