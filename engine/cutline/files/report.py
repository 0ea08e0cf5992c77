"""The result of an import."""

from cutline.model.results import ResultStruct


class ImportReport(ResultStruct, frozen=True):
    board: str
    created: bool
    #: The number of rows that have a score, whether applied now, applied earlier or omitted.
    rows: int
    rows_applied: int
    #: The rows that an interrupted or completed run of the same file applied.
    rows_applied_earlier: int
    rows_banned: int
    rows_expired: int
    rows_without_score: int
    #: The number of players in `period`.
    players: int
    seconds: float
    notes: list[str]
    #: The default read period or, if the file has no rows for it, the newest period that has some.
    period: str | None = None
    #: The closed or expired periods that skipped rows, which still count in their other periods.
    skipped: tuple[str, ...] = ()
    #: The rows that went to the file of `skip_bad`, and those that `where` left out.
    rows_bad: int = 0
    rows_filtered: int = 0
    #: The rows of erased players that were left out.
    rows_erased: int = 0
