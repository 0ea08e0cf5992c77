"""Score bands, estimators and snapshots. Nothing here talks to Redis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cutline_sketches.arrays import Bounds
    from cutline_sketches.breakdown import Breakdown
    from cutline_sketches.comparison import Comparison, Trend
    from cutline_sketches.histogram import Histogram
    from cutline_sketches.snapshot import ShardReading, Snapshot

__all__ = ["Bounds", "Breakdown", "Comparison", "Histogram", "ShardReading", "Snapshot", "Trend"]

# Loaded on first use: the engine imports this package for its badges, and must start without numpy.
_MODULE_BY_NAME = {
    "Bounds": "arrays",
    "Breakdown": "breakdown",
    "Comparison": "comparison",
    "Histogram": "histogram",
    "ShardReading": "snapshot",
    "Snapshot": "snapshot",
    "Trend": "comparison",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
