"""One region's replica of a board, and the check that two replicas are compatible."""

from typing import NamedTuple, Self

from cutline.client.backend import get_backend
from cutline.client.blocking.database import Database
from cutline.errors import BoardNotFound, Conflict
from cutline.ops.admin import catalog
from cutline.ops.core.handle import BoardHandle
from cutline.transport.blocking import BlockingDriver
from cutline.transport.effects import Op

#: The options that may differ between regions.
_REGION_LOCAL_OPTIONS = ("sketches", "journal", "journal_limit")


class RegionReplica(NamedTuple):
    region: str
    driver: BlockingDriver
    handle: BoardHandle

    @classmethod
    def open(cls, region: str, db: Database, board: str) -> Self:
        driver, session = get_backend(db)
        try:
            handle = driver.run(catalog.open_board(session, board)).handle
        except BoardNotFound:
            raise BoardNotFound(f"region {region!r} has no board {board!r}. Seed it from another") from None
        if not handle.options.regions:
            raise Conflict(f"board {board!r} has no regions in {region!r}")
        if handle.definition.region != region:
            raise Conflict(f"the Redis given for region {region!r} is that of {handle.definition.region!r}")
        return cls(region, driver, handle)

    def run[T](self, op: Op[T]) -> T:
        return self.driver.run(op)

    def check_same_options(self, other: Self) -> None:
        differences = self.handle.options.find_differences(other.handle.options)
        descriptions = [
            f"{option} is {value!r} in {self.region} and {other_value!r} in {other.region}"
            for option, (value, other_value) in differences.items()
            if option not in _REGION_LOCAL_OPTIONS
            and not (option == "segments" and set(value) == set(other_value))
        ]
        if descriptions:
            raise Conflict(
                f"the regions of board {self.handle.name!r} have other options: {'; '.join(descriptions)}. "
                "Make them equal with configure"
            )
