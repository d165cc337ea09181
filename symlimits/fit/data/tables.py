"""Arrays from data as users hold it: lists, arrays of any type, frames, xarray and Dask."""

import numpy as np

from ...errors import SymlimitsError
from ...graph.categories import Coder, decoded
from ...graph.labels import Data, is_frame, is_xarray, lowered, texts
from ...graph.values import as_numbers

# By a method that marks the type: what it is, and the method that converts it.
_UNREAD = {
    "collect": ("a lazy frame", "collect"),
    "toarray": ("a sparse matrix", "toarray"),
    "to_batches": ("an Arrow table", "to_pandas"),
}


def is_dask(data: Data) -> bool:
    return hasattr(type(data), "__dask_graph__")


def as_table(data: Data, what: str, coder: Coder | None = None) -> np.ndarray:
    """Gives an array of numbers, and neither copies nor reads one. A `coder` takes labels."""
    data = data.data if is_xarray(data) else data
    _refuse_unread(data, what)
    if is_frame(data):
        return _from_frame(data, what, coder)
    if coder is not None and (codes := coder(data)) is not None:
        return codes
    if is_dask(data):
        from .cluster import checked

        return checked(data, what)
    if hasattr(data, "to_numpy"):
        return _from_column(data, what)
    plain = isinstance(data, np.ndarray) and not isinstance(data, np.ma.MaskedArray | np.matrix)
    return data if plain and data.dtype.kind in "biuf" else np.asarray(as_numbers(data, what))


def _refuse_unread(data: Data, what: str) -> None:
    kind = type(data)
    if isinstance(data, str | bytes) or hasattr(kind, "__fspath__"):
        raise SymlimitsError(
            f"{what} is text or a path. Read the file first, with numpy or pandas."
        )
    for mark, (name, method) in _UNREAD.items():
        if hasattr(kind, mark):
            raise SymlimitsError(f"{what} is {name} ({kind.__name__}). Pass its .{method}().")


def _from_frame(frame: Data, what: str, coder: Coder | None) -> np.ndarray:
    if not (names := texts(frame.columns)):
        raise SymlimitsError(f"{what} has no columns.")
    series = frame.iloc if hasattr(type(frame), "iloc") else frame
    words = [f"Column {name!r} of {lowered(what)}" for name in names]
    return np.column_stack([as_table(series[:, n], own, coder) for n, own in enumerate(words)])


def _from_column(column: Data, what: str) -> np.ndarray:
    values = np.asarray(decoded(column))
    if values.dtype.kind in "biuf":
        return values
    if (text := next((x for x in values.flat if isinstance(x, str | bytes)), None)) is not None:
        raise SymlimitsError(
            f"{what} holds text, such as {text!r}. Drop it, or convert it to numbers. Only a "
            "categorical node or input takes labels."
        )
    return as_numbers(values, what)
