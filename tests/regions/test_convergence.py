"""Two or three regions converge after random calls and intermittent replication."""

import os
import random
from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

import cutline
from cutline import Entry
from cutline.client.backend import get_backend
from cutline.ops.admin import period_admin
from cutline.regions import route
from support.regions import RegionModel

SMALL_SCORES = [-2, 0, 0.1, 0.2, 1, 1, 2, 5]
LARGE_SCORES = [1 / 3, -0.7, 10**6, 123_456_789_012.25, 2**52 + 1, -(2**52), 2**53 - 9]
DAYS = ["2025-03-01", "2025-03-02"]
SEEDS = range(int(os.environ.get("CUTLINE_REGION_SEEDS", "2")))


@pytest.fixture(autouse=True)
def rotate_submit_logs_early(monkeypatch):
    monkeypatch.setattr(route, "SUBMIT_LOG_GRACE_US", 0)


class RandomScenario:
    """Random calls. `include_unmodelled` adds the calls that the reference model does not cover."""

    def __init__(self, create_regions, seed, keep, include_unmodelled):
        rng = self.rng = random.Random(f"{seed}{keep}{include_unmodelled}")
        self.second, self.include_unmodelled = rng.random() < 0.5, include_unmodelled
        self.regions = ["east", "west", "south"][: 3 - (seed % 3 == 1)]
        self.scores = SMALL_SCORES + LARGE_SCORES * (rng.random() < 0.4)
        self.periods = ["all", *DAYS] if rng.random() < 0.75 else ["all"]
        self.dimensions = ["country", "age"] * (rng.random() < 0.7)
        ties = ["first", "last"] + ["random", "shared"] * (not (self.second and keep == "sum"))
        self.region_group = create_regions(
            self.regions,
            keep=keep,
            ties=rng.choice(ties),
            tiebreak="low" if self.second else None,
            periods=["all", "daily"] if self.periods[1:] else ["all"],
            segments=self.dimensions,
            shards=rng.choice([1, 1, 3]),
            exact=2,
            segment_exact=1,
        )
        self.history, self.keyed = RegionModel(keep), []
        self.players = [f"p{n}" for n in range(rng.choice([2, 9]))]

    def generate_entry(self, player):
        rng = self.rng
        at = datetime(2025, 3, rng.choice([1, 2]), tzinfo=UTC) + timedelta(seconds=rng.randrange(4))
        values = {name: rng.choice("xyz") for name in self.dimensions if rng.random() < 0.4}
        score, tiebreak = rng.choice(self.scores), rng.randrange(3) if self.second else None
        return Entry(
            player,
            score,
            None if self.include_unmodelled and rng.random() < 0.4 else at,
            tiebreak,
            segments=values,
        )

    def submit(self, region, player):
        entry = self.generate_entry(player)
        if self.keyed and self.rng.random() < 0.25:
            entry = self.rng.choice(self.keyed)
        elif self.rng.random() < 0.4:
            self.keyed.append(entry := entry._replace(idempotency_key=f"k{len(self.keyed)}"))
        result = self.region_group[region].submit(**entry._asdict())
        if entry.at and not result.replayed:
            periods = {"all", f"{entry.at:%F}"} & set(self.periods) - set(result.skipped)
            self.history.add(
                region, "submit", entry.player, periods, entry.score, entry.at, entry.idempotency_key
            )

    def set(self, region, player):
        entry = self.generate_entry(player)
        period = self.rng.choice(["all", f"{entry.at:%F}" if entry.at and self.periods[1:] else "all"])
        self.region_group[region].period(period).set(
            player, entry.score, at=entry.at, tiebreak=entry.tiebreak, segments=entry.segments
        )
        self.history.add(region, "set", player, [period], entry.score, entry.at)

    def remove(self, region, player):
        period = self.rng.choice(self.periods)
        self.region_group[region].period(period).remove(player, force=self.rng.random() < 0.3)
        self.history.add(region, "remove", player, [period])

    def ban(self, region, player):
        closed = [info.name for info in self.region_group[region].periods() if info.closed]
        self.region_group[region].ban(player)
        self.history.add(region, "ban", player, closed)

    def unban(self, region, player):
        for banned_player in self.region_group[region].bans():
            self.region_group[region].unban(banned_player)

    def erase(self, region, player):
        self.region_group.dbs[region].erase(player)
        self.history.add(region, "erase", player)

    def move(self, region, player):
        if self.dimensions:
            self.region_group[region].move(
                player, {self.rng.choice(self.dimensions): self.rng.choice([*"xyz", None])}
            )

    def close(self, region, _):
        """Close a period without waiting for the other regions, as if the call had timed out."""
        driver, _, handle = get_backend(self.region_group[region])
        action = self.rng.choice(["close", "reopen"] if self.include_unmodelled else ["close"])
        driver.run(
            period_admin.set_period_status(handle, self.rng.choice(self.periods[1:] or self.periods), action)
        )

    def submit_batch(self, region, _):
        self.region_group[region].submit_many(
            self.generate_entry(self.rng.choice(self.players)) for _ in range(6)
        )

    def replicate(self, region, _):
        target = self.rng.choice([other for other in self.regions if other != region])
        self.region_group.replicate(region, target)
        self.history.replicate(region, target)

    def seed(self, region, _):
        source = self.rng.choice([other for other in self.regions if other != region])
        self.region_group.relay.seed("arena", region, source)
        self.history.seed(region, source, self.regions)

    def run_steps(self, steps):
        weights = {self.submit: 40, self.set: 6, self.remove: 4, self.ban: 1.5, self.unban: 5, self.erase: 1}
        weights |= {
            self.move: 6,
            self.close: 2 if self.include_unmodelled else 0.7,
            self.replicate: self.rng.choice([8, 25]),
        }
        weights |= {self.seed: 1, self.submit_batch: 5 * self.include_unmodelled}
        for call in self.rng.choices(list(weights), list(weights.values()), k=steps):
            try:
                call(self.rng.choice(self.regions), self.rng.choice(self.players))
            except cutline.PlayerBanned, cutline.PeriodClosed, cutline.AppliedBefore, cutline.BatchError:
                pass
            except cutline.InvalidInput as error:
                if "beyond ±2^53" not in str(error):
                    raise


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("keep", ["best", "latest", "sum"])
@pytest.mark.slow
def test_regions_converge_to_the_scores_of_the_model(create_regions, keep, seed):
    run = RandomScenario(create_regions, seed, keep, include_unmodelled=False)
    for _ in range(3):
        run.run_steps(45)
        assert run.region_group.assert_converged() == run.history.compute_scores()
        for source, target in [*permutations(run.regions, 2)] * 2:
            run.history.replicate(source, target)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("keep", ["best", "latest", "sum"])
@pytest.mark.slow
def test_regions_converge_through_batches_reopenings_and_seeding(create_regions, keep, seed):
    run = RandomScenario(create_regions, seed, keep, include_unmodelled=True)
    for _ in range(3):
        run.run_steps(45)
        run.region_group.assert_converged()
    assert all(
        not other.backlog for region in run.regions for other in run.region_group[region].info().regions
    )
