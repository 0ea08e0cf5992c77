"""A board replicated over several regions, and a reference model of the state they must converge to."""

from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

import cutline
from cutline.regions import Relay
from cutline.regions.replicas import RegionReplica
from cutline.regions.route import ReplicationRoute


def _to_tuples(rows):
    return [(x.rank, x.player, x.score, x.tiebreak, str(x.reached), x.segment_values) for x in rows]


class RegionGroup:
    def __init__(self, urls, prefix, regions, options):
        self.dbs = {name: cutline.connect(url, prefix=prefix, region=name) for name, url in urls.items()}
        for name in regions:
            self.dbs[name].create_board("arena", regions=regions, **options)
        self.urls, self.prefix, self.regions, self._boards = urls, prefix, list(regions), {}

    def __getitem__(self, region):
        if region not in self._boards:
            self._boards[region] = self.dbs[region].board("arena")
        return self._boards[region]

    @property
    def relay(self):
        # Seeding recreates a board, which invalidates the cached handles.
        self._boards.clear()
        return Relay({name: self.dbs[name] for name in self.regions})

    def replicate(self, source, target):
        return ReplicationRoute(
            *(RegionReplica.open(name, self.dbs[name], "arena") for name in (source, target))
        ).drain_outboxes()

    def dump_region(self, region):
        board = self[region]
        periods = [each for each in board.periods() if each.players or each.closed]
        return board.bans(), {x.name: (x.closed, list(board.period(x.name).export())) for x in periods}

    def assert_converged(self):
        """Catch up, assert that all regions are equal and pass the audit, and return the scores by period."""
        self.relay.catch_up()
        first, *others = map(self.dump_region, self.regions)
        for bans, periods in others:
            assert (bans, periods.keys()) == (first[0], first[1].keys())
            for name, (closed, rows) in periods.items():
                assert (name, closed, _to_tuples(rows)) == (
                    name,
                    first[1][name][0],
                    _to_tuples(first[1][name][1]),
                )
        for region in self.regions:
            assert self[region].audit().problems == []
        return {name: {row.player: row.score for row in rows} for name, (_, rows) in first[1].items() if rows}

    def close(self):
        for db in self.dbs.values():
            db.close()


class ModelEvent(NamedTuple):
    region: str
    kind: str
    player: str
    #: For a ban or an erasure, the periods that it does not affect.
    periods: frozenset
    score: float | None
    at: object
    key: str | None
    #: The indexes of the events that its region had applied.
    seen_overrides: frozenset

    def covers(self, period):
        return (period in self.periods) != (self.kind in ("ban", "erase"))


class RegionModel:
    """Records every accepted call, and derives the scores by the rules of docs/regions.md."""

    def __init__(self, keep):
        self.keep, self.events, self.applied = keep, [], defaultdict(frozenset)

    def add(self, region, kind, player, periods=(), score=None, at=None, key=None):
        event = ModelEvent(region, kind, player, frozenset(periods), score, at, key, self.applied[region])
        self.applied[region] |= {len(self.events)}
        self.events.append(event)

    def replicate(self, source, target):
        """Apply the events that `source` replicates: all overrides, but only its own submits."""
        self.applied[target] |= {
            index
            for index in self.applied[source]
            if self.events[index].kind != "submit" or self.events[index].region == source
        }

    def seed(self, region, source, regions):
        others = [name for name in regions if name != region]
        for pair in [*((region, name) for name in others), *((name, source) for name in others)]:
            self.replicate(*pair)
        self.applied[region] = self.applied[source]
        for name in others:
            self.replicate(source, name)

    def _compute_score(self, period, player):
        events = {n: x for n, x in enumerate(self.events) if x.player == player and x.covers(period)}
        overrides = {n for n, x in events.items() if x.kind != "submit"}
        bans_and_erasures = {n for n in overrides if events[n].kind in ("ban", "erase")}
        last = [n for n in overrides if not any(n in events[other].seen_overrides for other in overrides)]
        base = events[max(last, key=lambda n: (n in bans_and_erasures, n))] if last else None
        base = base if base and bans_and_erasures <= base.seen_overrides else None
        submits = {n: x for n, x in events.items() if x.kind == "submit"}
        replaced = {
            x.key or n
            for n, x in submits.items()
            if not bans_and_erasures <= x.seen_overrides
            or any(n in events[other].seen_overrides for other in overrides)
        }
        remaining = {x.key or n: x for n, x in submits.items() if (x.key or n) not in replaced}
        counting = [x for x in (base, *remaining.values()) if x and x.score is not None]
        if not counting:
            return None
        if self.keep == "sum":
            total = sum(Decimal(repr(round(x.score, 9))) for x in counting)
            return max(-(2**53), min(2**53, float(total)))
        return max(counting, key=lambda x: (x.at, x.score) if self.keep == "latest" else x.score).score

    def compute_scores(self):
        periods = {name for x in self.events if x.kind in ("submit", "set") for name in x.periods}
        players = {x.player for x in self.events}
        found = {name: {x: self._compute_score(name, x) for x in players} for name in periods}
        found = {
            name: {x: score for x, score in period_scores.items() if score is not None}
            for name, period_scores in found.items()
        }
        return {name: period_scores for name, period_scores in found.items() if period_scores}
