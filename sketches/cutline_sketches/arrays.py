"""Array types, and conversions for methods that accept either a scalar or an array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cutline_base.errors import InvalidInput

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
#: A Python number where the argument was one number, else an array of the argument's shape.
ScalarOrArray = Any


class Bounds[T](NamedTuple):
    """`low <= truth <= high`."""

    low: T
    high: T


@dataclass(frozen=True)
class BoundedValue:
    """A number or an array with its bounds. Arithmetic on it is interval arithmetic."""

    value: Any
    low: Any
    high: Any

    @classmethod
    def from_clipped(cls, value: Any, low: Any, high: Any) -> Self:
        return cls(np.clip(value, low, high), low, high)

    def map(self, function: Callable[[Any], Any]) -> "BoundedValue":
        """Apply a non-decreasing `function` to the value and both bounds."""
        return BoundedValue(function(self.value), function(self.low), function(self.high))

    def to_list(self) -> list["BoundedValue"]:
        """Return one estimate for each element of an array."""
        return [BoundedValue(*parts) for parts in zip(self.value, self.low, self.high, strict=True)]

    def __neg__(self) -> "BoundedValue":
        # Subtracting from zero, unlike negating, never gives -0.0.
        return BoundedValue(0 - self.value, 0 - self.high, 0 - self.low)

    def __sub__(self, other: "BoundedValue") -> "BoundedValue":
        return BoundedValue(self.value - other.value, self.low - other.high, self.high - other.low)

    @property
    def result(self) -> ScalarOrArray:
        return unwrap_scalar(self.value)

    @property
    def bounds(self) -> Bounds[ScalarOrArray]:
        return Bounds(unwrap_scalar(self.low), unwrap_scalar(self.high))


def to_float_array(values: ArrayLike, name: str, allow_missing: bool = False) -> FloatArray:
    """Convert the argument `name` to doubles. Reject text, and missing values unless `allow_missing`."""
    try:
        given = np.asarray(values)
        array = given.astype(np.float64, copy=False) if given.dtype.kind in "iufO" else None
    except TypeError, ValueError, OverflowError:
        array = None
    if array is None:
        raise InvalidInput(f"{name} must be a number or an array of numbers", name)
    if not allow_missing and np.isnan(array).any():
        raise InvalidInput(f"{name} must not be NaN or missing", name)
    return array


def unwrap_scalar(values: ArrayLike) -> ScalarOrArray:
    array = np.asarray(values)
    return array.item() if array.ndim == 0 else array


def propagate_missing[S, R](method: Callable[[S, ArrayLike], R]) -> Callable[[S, ArrayLike], R]:
    """Decorate a method so that each missing score in an array gives a missing result."""

    @wraps(method)
    def wrapper(self: S, scores: ArrayLike) -> Any:
        values = to_float_array(scores, "scores", allow_missing=True)
        if not values.ndim or not (missing := np.isnan(values)).any():
            return method(self, values)

        def mask_missing(found: Any) -> Any:
            return np.where(missing, None if found.dtype == object else np.nan, found)

        found = method(self, np.where(missing, 0, values))
        return Bounds(*map(mask_missing, found)) if isinstance(found, Bounds) else mask_missing(found)

    return wrapper


def validate_quantiles(quantiles: ArrayLike) -> FloatArray:
    shares = to_float_array(quantiles, "quantiles")
    if ((shares < 0) | (shares > 1)).any():
        raise InvalidInput("quantiles are shares from 0 to 1, such as 0.99", "quantiles")
    return shares
