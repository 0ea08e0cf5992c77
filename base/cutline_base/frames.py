"""Data frames of pandas, polars and Arrow, all through Narwhals, which is imported only when one is used."""

from collections.abc import Mapping
from typing import Any

from cutline_base.errors import InvalidInput
from cutline_base.extras import import_optional

_EXTRAS = {"pandas": "analytics", "polars": "polars", "pyarrow": "arrow"}
_NULLABLE_IN_PANDAS = {int: "Int64", bool: "boolean"}


def to_narwhals(frame: Any) -> Any:
    """Wrap a pandas, polars or Arrow frame in a Narwhals frame."""
    import narwhals

    try:
        return narwhals.from_native(frame, eager_only=True)
    except TypeError:
        hint = ". Collect it first" * hasattr(frame, "collect")
        problem = f"must be a pandas or polars DataFrame or an Arrow Table, not {type(frame).__name__}{hint}"
        raise InvalidInput(f"frame {problem}", "frame") from None
    except narwhals.exceptions.DuplicateError:
        raise InvalidInput("frame has two columns of one name", "frame") from None


def build_series(name: str, values: list[Any], backend: Any, value_type: type | None = None) -> Any:
    """Build a Narwhals series in which None is a missing value.

    `value_type` gives the type of a series whose values may all be missing.
    """
    import narwhals

    value_types = set(map(type, values))
    has_missing, value_types = type(None) in value_types, value_types - {type(None)}
    if value_types == {int, float}:
        value_type, values = float, [value if value is None else float(value) for value in values]
    value_type = value_type or (value_types.pop() if len(value_types) == 1 else None)
    implementation = narwhals.Implementation.from_backend(backend)
    if implementation.is_pandas():
        # By default, pandas converts integers to floats if any value is missing.
        dtype = _NULLABLE_IN_PANDAS.get(value_type) if has_missing else None  # type: ignore[arg-type]
        series = implementation.to_native_namespace().Series(
            values, name=name, dtype=float if value_type is float else dtype
        )
        return narwhals.from_native(series, series_only=True)
    dtypes = {int: narwhals.Int64, float: narwhals.Float64, str: narwhals.String}
    return narwhals.new_series(name, values, dtypes.get(value_type), backend=backend)  # type: ignore[arg-type]


def _convert_array(name: str, array: Any, backend: Any) -> Any:
    import narwhals

    series = narwhals.new_series(name, array, backend=backend)
    return series.dt.replace_time_zone("UTC") if array.dtype.kind == "M" else series


def build_frame(table: Mapping[str, Any], library: str) -> Any:
    """Build a frame from columns, each a list or a numpy array. An array's times are in UTC."""
    import narwhals

    backend = import_optional(library, _EXTRAS[library])
    columns = {
        name: (_convert_array if hasattr(values, "dtype") else build_series)(name, values, backend)
        for name, values in table.items()
    }
    if not columns:
        return narwhals.from_dict({}, backend=backend).to_native()
    # With pandas, `from_dict` would drop the time zone of a column.
    return narwhals.concat([series.to_frame() for series in columns.values()], how="horizontal").to_native()
