"""Names for the entries of parameters, from the data's columns and labels."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...graph import Graph, sized
from ...graph.labels import linked_axes

AxisNames = list[Sequence | None]  # the names along each axis of an array, where it has any

_MOST_ROWS = _MOST_COLUMNS = 10


def axis_names(
    graph: Graph, dims: Mapping[str, float], names: Mapping[str, Sequence]
) -> dict[str, AxisNames]:
    """The names along the axes of each parameter and shared node.

    `names` has those along the last axis of some data: its columns, or its states. An axis takes
    them if it shares an index with that one.
    """
    data = [v for v in (*graph.observed, *graph.inputs.values()) if v.name in names]
    last_axes = {(v.name, len(v.axes) - 1): names[v.name] for v in data}

    def along(name: str, position: int, size: int) -> Sequence | None:
        linked = (own for at, own in last_axes.items() if linked_axes(graph, at, (name, position)))
        return next((own for own in linked if len(own) == size), None)

    return {
        v.name: [along(v.name, *axis) for axis in enumerate(sized(v.shape, dims))]
        for v in (*graph.params.values(), *graph.shared)
    }


def entry_name(name: str, axes: AxisNames, place: Sequence[int]) -> str:
    """The name of an entry, such as W[height, 0]. Fewer indices name a row."""
    parts = (str(i if names is None else names[i]) for names, i in zip(axes, place, strict=False))
    return f"{name}[{', '.join(parts)}]" if place else name


def estimate_rows(
    params: Mapping[str, np.ndarray], axes: Mapping[str, AxisNames]
) -> Iterator[list[str]]:
    """Gives a table's line for each row of a parameter. A large one shows only its corner."""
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
            more = ["..."] if array.shape[-1] > _MOST_COLUMNS else []
            yield [entry_name(name, axes[name], place), ", ".join(cells + more)]
