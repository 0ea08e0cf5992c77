"""Score distributions: in one period, by segment, and over time."""

import asyncio

import msgspec
import numpy as np

from cutline.aio import Board
from cutline.client.backend import get_backend
from cutline.http import limits, queries, replies
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.responses import HttpReply, build_etag_reply, encode_json
from cutline.http.routes import BOARD_PATH
from cutline_base.tables import Row, normalize_score
from cutline_sketches import Breakdown, Snapshot
from cutline_sketches.chart import HistogramChart
from cutline_sketches.comparison import TREND_QUANTILES
from cutline_sketches.summary import DEFAULT_QUANTILES, build_quantile_rows

_BINARY_MEDIA_TYPE = "application/octet-stream"
_MAX_TICKS = 12


def _build_histogram(snapshot: Snapshot, params: queries.DistributionParams) -> Row:
    if not snapshot.total:
        return {"scale": "linear", "bins": [], "chart": {"bars": [], "ticks": [], "steep": False}}
    chart = HistogramChart(bins := snapshot.histogram(params.bins, params.scale))
    return {
        "scale": bins.scale,
        "bins": [row | {"low": row["start"], "high": row["stop"]} for row in bins.rows()],
        "chart": {
            "bars": list(map(vars, chart.build_bars())),
            "ticks": [{"at": at, "label": label} for at, label in chart.get_ticks(_MAX_TICKS)],
            "steep": bins.steep,
        },
    }


def _get_score_at_rank(snapshot: Snapshot, rank: int) -> int | float:
    """Return the better bound of the score at `rank`, so that any better score has a better rank."""
    if snapshot.order == "high":
        return normalize_score(float(snapshot.estimate_lowest(np.array(snapshot.total + 1 - rank)).high))
    return normalize_score(float(snapshot.estimate_lowest(np.array(rank)).low))


async def get_distribution(
    context: RequestContext, board: Board, params: queries.DistributionParams
) -> HttpReply:
    """Get a histogram, quantiles and the score that each badge needs. They are under a second old."""

    async def build_reply() -> HttpReply:
        # This comes first, because a cached snapshot would not detect a dropped board.
        info = await board.info()
        # With everyone in the exact tier, a new snapshot costs little.
        max_age = None if info.cut_score is None else limits.MAX_SNAPSHOT_AGE_S
        snapshot = await board.period(info.period).snapshot(max_age=max_age)
        exact = int(min(get_backend(board).handle.exact, snapshot.total))
        result = snapshot.summary(params.quantiles or DEFAULT_QUANTILES) | _build_histogram(snapshot, params)
        result |= {name: getattr(info, name) for name in ("period", "cut_score", "bounds_width_percent")}
        result |= {
            "exact": exact,
            "exact_score": _get_score_at_rank(snapshot, exact) if exact < snapshot.total else None,
        }
        return build_etag_reply(encode_json(msgspec.convert(result, replies.Distribution)))

    key = (
        "distribution",
        params.period,
        params.ago,
        params.segment,
        params.bins,
        params.scale,
        *(params.quantiles or ()),
    )
    return await context.service.reply_cache.get_or_build(params.board, key, build_reply)


async def get_segment_counts(
    context: RequestContext, board: Board, params: queries.DimensionParams
) -> dict[str, int]:
    """Count the players who have each value of a dimension."""
    return await board.segment_counts(params.dimension)


def _encode_breakdown(breakdown: Breakdown) -> HttpReply:
    """Encode one value at a time, as a single call would hold the GIL for up to a million quantiles."""
    return build_etag_reply(b"[%b]" % b",".join([encode_json(entry) for entry in breakdown.summary()]))


async def get_breakdown(context: RequestContext, board: Board, params: queries.BreakdownParams) -> HttpReply:
    """Get the player count and the quantiles of each value of a dimension, largest segment first."""

    async def build_reply() -> HttpReply:
        breakdown = await board.breakdown(params.dimension, params.quantiles or None)
        return await asyncio.to_thread(_encode_breakdown, breakdown)

    return await context.service.reply_cache.get_or_build(
        params.board,
        ("breakdown", params.period, params.ago, params.dimension, *(params.quantiles or ())),
        build_reply,
    )


async def get_trend(context: RequestContext, board: Board, params: queries.TrendParams) -> HttpReply:
    """Get the player count and quantiles of the newest periods of a kind that have data, oldest first."""

    async def build_reply() -> HttpReply:
        infos = {info.name: info for info in await board.periods()}
        handle = get_backend(board).handle
        points = []
        for name in handle.calendar.select_newest(infos, params.period, params.last, handle.get_time_us()):
            snapshot = await board.period(name).snapshot(max_age=limits.MAX_SNAPSHOT_AGE_S)
            rows = build_quantile_rows(snapshot, params.quantiles or TREND_QUANTILES)
            quantiles = msgspec.convert(rows, list[replies.Quantile])
            points.append(
                replies.TrendPoint(name, infos[name].starts, infos[name].ends, snapshot.total, quantiles)
            )
        return build_etag_reply(encode_json(points))

    key = "trend", params.period, params.segment, params.last, *(params.quantiles or ())
    return await context.service.reply_cache.get_or_build(params.board, key, build_reply)


async def get_snapshot(context: RequestContext, board: Board, params: queries.ViewParams) -> HttpReply:
    """Get the distribution as a .snap file, which `cutline stats` and `Snapshot.from_bytes` read."""

    async def build_reply() -> HttpReply:
        return build_etag_reply((await board.snapshot()).to_bytes(), _BINARY_MEDIA_TYPE.encode())

    return await context.service.reply_cache.get_or_build(
        params.board, ("snapshot", params.period, params.ago, params.segment), build_reply
    )


ENDPOINTS = [
    Endpoint("GET", BOARD_PATH + "/distribution", get_distribution, replies.Distribution, has_etag=True),
    Endpoint("GET", BOARD_PATH + "/segments", get_segment_counts, dict[str, int]),
    Endpoint("GET", BOARD_PATH + "/breakdown", get_breakdown, list[replies.SegmentQuantiles], has_etag=True),
    Endpoint("GET", BOARD_PATH + "/trend", get_trend, list[replies.TrendPoint], has_etag=True),
    Endpoint("GET", BOARD_PATH + "/snapshot", get_snapshot, _BINARY_MEDIA_TYPE, has_etag=True),
]
