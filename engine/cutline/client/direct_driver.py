"""The blocking counterpart of `GatheringDriver`: each call is sent immediately, by itself."""

from cutline.model.results import Standing
from cutline.model.values import Score
from cutline.ops.core.handle import BoardView
from cutline.ops.read import standings
from cutline.ops.write import single
from cutline.storage.rows import WriteRows
from cutline.transport.blocking import BlockingDriver


class DirectDriver(BlockingDriver):
    def submit(
        self, view: BoardView, row: WriteRows, standing: bool, max_age: float | None
    ) -> single.SingleWriteResult:
        return self.run(single.write_one(view, row, "submit", standing, max_age))

    def read_standing(self, view: BoardView, encoded_id: bytes, max_age: float | None) -> Standing | None:
        return self.run(standings.read_standings_by_id(view, [encoded_id], max_age))[0]

    def read_standing_with_segments(
        self, view: BoardView, encoded_id: bytes, max_age: float | None
    ) -> Standing | None:
        return self.run(standings.read_standings_with_segments(view, [encoded_id], max_age))[0]

    def read_score_standing(self, view: BoardView, sort_value: Score, max_age: float | None) -> Standing:
        return self.run(standings.read_standings_by_sort_value(view, [sort_value], max_age))[0]
