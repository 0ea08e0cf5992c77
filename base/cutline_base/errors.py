"""The base error classes. They are defined here because snapshots raise them without the engine."""


class CutlineError(Exception):
    """Base of every error that Cutline raises."""


class InvalidInput(CutlineError, ValueError):
    """An argument, option or file is invalid, and nothing changed. `field` names the argument, if any."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class MissingExtra(CutlineError, ImportError):
    """A feature needs a package that one of Cutline's extras installs."""


# Tracebacks show the module that users import these errors from.
CutlineError.__module__ = InvalidInput.__module__ = MissingExtra.__module__ = "cutline"
