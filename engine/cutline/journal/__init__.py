"""Every change of a board with `journal=True`, kept in SQLite or PostgreSQL."""

from cutline.journal.history import Change
from cutline.journal.journal_store import KeptBoard
from cutline.journal.worker import Journal

__all__ = ["Change", "Journal", "KeptBoard"]
