"""Arrays from data as users hold it: lists, arrays of any type, pandas and polars frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import SymlimitsError
from ...graph.values import as_numbers


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "to_numpy")


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def column_names(data: Any) -> list[str] | None:
    return [str(name) for name in data.columns] if is_frame(data) else None


def as_table(data: Any, what: str, columns: Sequence[str] | None = None) -> np.ndarray:
    """A numeric array is not copied or read here. A frame must have `columns`, in any order."""
    if is_dask(data):
        from .cluster import checked

        return checked(data, what)
    if is_frame(data):
        return _from_frame(data, what, columns)
    if hasattr(data, "to_numpy"):
        return _from_column(data, what)
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise SymlimitsError(
            f"{what} is text or a path. Read the file first, with numpy or pandas."
        )
    if hasattr(data, "toarray"):
        raise SymlimitsError(f"{what} is a sparse matrix. Pass its .toarray().")
    plain = isinstance(data, np.ndarray) and not isinstance(data, np.ma.MaskedArray | np.matrix)
    if plain and data.dtype.kind in "biuf":
        return data
    if plain and data.dtype.kind in "MmV":
        raise SymlimitsError(f"{what} has the type {data.dtype}. Convert it to plain numbers.")
    return np.asarray(as_numbers(data, what))


def _from_frame(frame: Any, what: str, expected: Sequence[str] | None) -> np.ndarray:
    names = column_names(frame) or []
    order = list(range(len(names)))
    if expected is not None and names != list(expected):
        if sorted(names) != sorted(expected) or len(set(names)) < len(names):
            raise SymlimitsError(
                f"{what} has other columns than the fit had: it lacks "
                f"{[n for n in expected if n not in names]} and adds "
                f"{[n for n in names if n not in expected]}."
            )
        order = [names.index(name) for name in expected]
    if not names:
        raise SymlimitsError(f"{what} has no columns.")
    series = frame.iloc if hasattr(frame, "iloc") else frame
    return np.column_stack(
        [_from_column(series[:, n], f"Column {names[n]!r} of {what.lower()}") for n in order]
    )


def _from_column(column: Any, what: str) -> np.ndarray:
    values = column.to_numpy()
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind == "O" and hasattr(column, "isna"):
        values = np.where(column.isna(), None, values)
    if values.dtype.kind != "O" or any(isinstance(value, str | bytes) for value in values):
        raise SymlimitsError(f"{what} holds text or dates. Drop it, or encode it as numbers.")
    return as_numbers(values, what)
