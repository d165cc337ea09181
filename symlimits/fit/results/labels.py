"""Names for the entries of parameters, from the data's columns and labels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from ...expressions import Binder, Entry, open_array
from ...graph import Graph

Axes = list[Sequence[Any] | None]  # the names along each axis of an array, where it has any

_MOST_ROWS = _MOST_COLUMNS = 10


def axis_names(
    graph: Graph, params: Mapping[str, Any], columns: Mapping[str, Any], labels: Mapping[str, Any]
) -> dict[str, Axes]:
    """An axis of a parameter has a variable's names if it shares an index with that variable."""
    given = {**columns, **labels}  # along the last axis, which for a categorical is its states
    found: dict[str, Axes] = {name: [None] * np.ndim(value) for name, value in params.items()}
    for factor in graph.factors if given else ():
        own = given.get(factor.node.name)
        for case in factor.cases:
            arguments = [open_array(argument) for argument in case.arguments]
            names = {index: own for indices, _ in arguments for index in indices}
            bodies = (case.weight, case.x, *(body for _, body in arguments))
            entries = [entry for body in bodies for entry in _entries(body)]
            for entry in entries:
                if entry.base.random and names.get(entry.indices[-1]) is None:
                    names[entry.indices[-1]] = given.get(entry.base.name)
            for entry in (entry for entry in entries if entry.base.name in found):
                axes, shape = found[entry.base.name], np.shape(params[entry.base.name])
                for axis, index in enumerate(entry.indices[: len(shape)]):
                    if axes[axis] is None and len(names.get(index) or ()) == shape[axis]:
                        axes[axis] = names[index]
    return found


def _entries(expr: sp.Basic) -> Iterator[Entry]:
    """With a fresh index for each sum, so that equal indices run together."""
    if isinstance(expr, Entry):
        yield expr
    else:
        for part in [expr.open()[1]] if isinstance(expr, Binder) else expr.args:
            yield from _entries(part)


def entry_name(name: str, axes: Axes, place: Sequence[int]) -> str:
    """Such as W[height, 0]. Fewer indices name a row."""
    parts = (str(i if names is None else names[i]) for names, i in zip(axes, place, strict=False))
    return f"{name}[{', '.join(parts)}]" if place else name


def estimate_rows(
    params: Mapping[str, Any],
    axes: Mapping[str, Axes],
    kind: str = "parameter",
    what: str = "estimate",
) -> Iterator[list[str]]:
    """A table with one line for each row of a parameter. A large one shows its corner."""
    yield [kind, what]
    for name, value in params.items():
        array, names = np.atleast_1d(value), (axes[name] or [None])[-1]
        for number, place in enumerate(np.ndindex(array.shape[:-1])):
            if number == _MOST_ROWS:
                yield [name, f"... of shape {array.shape}"]
                break
            cells = [
                f"{x:.5g}" if names is None else f"{names[i]}: {x:.5g}"
                for i, x in enumerate(array[place][:_MOST_COLUMNS])
            ]
            more = ["..."] * (array.shape[-1] > _MOST_COLUMNS)
            yield [entry_name(name, axes[name], place), ", ".join(cells + more)]
