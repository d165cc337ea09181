"""The labels on the axes of pandas, polars and xarray objects, and whether they agree.

One rule holds throughout. The same labels in another order are matched or refused, and labels
that differ otherwise are refused.
"""

import itertools
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Binder, Dim, Entry, Index, Variable, entry_at, fresh_indices, shape_of
from .structure import Graph

Data = Any  # an array as users hold it: a list, or an object of numpy, pandas, polars and so on
Labels = Any  # of one axis: a pandas index or a list, or None
Axis = tuple[str, int]  # the name of a variable, and a position among its `axes`
_PACKAGE = __name__.partition(".")[0]
_BY_POSITION = "To read by position, pass plain arrays (.to_numpy())."


class Relation(Enum):
    """How two lists of labels compare."""

    SAME = auto()
    REORDERED = auto()
    DIFFERENT = auto()


def is_frame(data: Data) -> bool:
    """Whether it is a data frame, of pandas or polars. Neither is imported to find out."""
    return hasattr(type(data), "to_numpy") and hasattr(type(data), "columns")


def is_xarray(data: Data) -> bool:
    return hasattr(type(data), "dims") and hasattr(type(data), "to_numpy")


def axis_labels(value: Data, what: str) -> list[Labels]:
    """The labels of each axis, or [] for a plain array. The items of a list must agree."""
    if is_xarray(value):
        return [value.indexes.get(dim) for dim in value.dims]
    if hasattr(type(value), "iloc"):
        return list(value.axes)
    if is_frame(value):
        return [None, list(value.columns)]
    if not (isinstance(value, list | tuple) and value):
        return []
    labelled = any(hasattr(kind, "to_numpy") for kind in set(map(type, value)))
    if not (labelled or axis_labels(value[0], what)):
        return []
    items = [axis_labels(item, what) for item in value]
    names = [f"item {n} of {lowered(what)}" for n in range(len(items))]
    axes = itertools.zip_longest(*items)
    return [None, *(common_labels(zip(names, axis, strict=True), "labels") for axis in axes)]


def relation(first: Labels, second: Labels) -> Relation:
    """Compares the labels of two axes."""
    if len(first) != len(second):
        return Relation.DIFFERENT
    if hasattr(first, "equals") and hasattr(second, "equals"):  # quick for long indexes
        if first.equals(second):
            return Relation.SAME
        if first.nlevels == second.nlevels and not first.isin(second).all():
            return Relation.DIFFERENT
    first, second = list(first), list(second)
    if Counter(first) != Counter(second):
        return Relation.DIFFERENT
    return Relation.SAME if first == second else Relation.REORDERED


def positions(labels: Labels, wanted: Labels, what: str) -> list[int]:
    """Where each of the wanted labels is, among the same labels in another order."""
    places = {label: place for place, label in enumerate(labels)}
    if len(places) < len(labels):
        raise SymlimitsError(
            f"{what} has the labels {shown(labels)} in the place of {shown(wanted)}. Some occur "
            f"twice, so they cannot be matched. {_BY_POSITION}"
        )
    return [places[label] for label in wanted]


def common_labels(labelled: Iterable[tuple[str, Labels]], kind: str) -> Labels:
    """The labels of things that are read side by side. All that have labels must have the same."""
    present = [(what, labels) for what, labels in labelled if labels is not None]
    for what, labels in present[1:]:
        if relation(present[0][1], labels) is not Relation.SAME:
            raise mismatch(*present[0], what, labels, kind)
    return present[0][1] if present else None


def mismatch(first: str, known: Labels, second: str, labels: Labels, kind: str) -> Exception:
    """The error for two things whose labels should be the same. It shows where they part."""
    how = f"differ from those of {lowered(first)}"
    if relation(known, labels) is Relation.REORDERED:
        how = f"are those of {lowered(first)} in another order"
    pairs = enumerate(zip(known, labels, strict=False))
    start = next((place for place, (a, b) in pairs if str(a) != str(b)), 0)
    return SymlimitsError(
        f"The {kind} of {lowered(second)} {how}: {shown(labels[start:])} and "
        f"{shown(known[start:])}{f', from position {start}' if start else ''}. Give both the same "
        f"labels in one order, as .align() or .reindex() does. {_BY_POSITION}"
    )


def warn(message: str) -> None:
    """Warns at the line of the user's own call, however deep in the package this is."""
    frame: Any = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def lowered(what: str) -> str:
    """Puts a phrase that could start a sentence in the form for the middle of one."""
    return what[0].lower() + what[1:] if what.startswith(("The ", "Input ")) else what


def shown(labels: Labels) -> str:
    """The first few labels, for an error message."""
    first = ", ".join(repr(_without_numpy(label)) for label in labels[:5])
    return f"[{first}, ...]" if len(labels) > 5 else f"[{first}]"


def plain(label: object) -> object:
    """A label as a file can hold it. Another kind, such as a tuple, goes by its text."""
    label = _without_numpy(label)
    return label if type(label) in (str, int, float, bool) else str(label)


def _without_numpy(label: object) -> object:
    if isinstance(label, tuple):
        return tuple(map(_without_numpy, label))
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label


def texts(labels: Labels) -> list[str]:
    """The labels as text, so that a column 1 is a column "1" as well."""
    return [str(plain(label)) for label in labels]


def are_positions(labels: Labels) -> bool:
    """Whether these are only the numbers that pandas gives an axis without labels."""
    return labels is None or texts(labels) == texts(range(len(labels)))


class _NamedAxis(NamedTuple):
    axis: Axis
    size: sp.Expr
    labels: list[str]
    source: str


class AxisLabels:
    """The labels that the data gives to the axes of a network. Parameters are matched to them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._of_data: list[_NamedAxis] = []
        self._of_params: list[_NamedAxis] = []

    def note(self, variable: Variable, position: int, labels: Labels, what: str) -> None:
        """Record the columns or the states of some data."""
        own = _NamedAxis((variable.name, position), variable.axes[position], texts(labels), what)
        for other in self._of_data:
            reordered = relation(other.labels, own.labels) is Relation.REORDERED
            if reordered and self._are_one(other, own):
                raise mismatch(other.source, other.labels, what, own.labels, "labels")
        self._of_data.append(own)

    def matched(
        self, parameter: Variable, array: np.ndarray, labels: Sequence[Labels], what: str
    ) -> np.ndarray:
        """A parameter's value, in the order of the data's labels."""
        telling = not all(map(are_positions, labels))
        for position, (size, given) in enumerate(zip(parameter.axes, labels, strict=False)):
            if given is None:
                continue
            own = _NamedAxis((parameter.name, position), size, texts(given), what)
            data = self._alike(own, self._of_data)
            others = data or self._alike(own, self._of_params)
            relations = [(relation(other.labels, own.labels), other) for other in others]
            orders = {tuple(o.labels) for kind, o in relations if kind is not Relation.DIFFERENT}
            if reordered := [other for kind, other in relations if kind is Relation.REORDERED]:
                if not data or len(orders) > 1:  # nothing says which order is the right one
                    first = reordered[0]
                    raise mismatch(first.source, first.labels, what, own.labels, "labels")
                array = array.take(positions(own.labels, reordered[0].labels, what), position)
            elif telling and not orders:
                named = (o for o in others if self._are_one(o, own))
                if other := next((o for o in named if not are_positions(o.labels)), None):
                    raise mismatch(other.source, other.labels, what, own.labels, "labels")
            self._of_params.append(own)
        return array

    def _are_one(self, first: _NamedAxis, second: _NamedAxis) -> bool:
        """Two axes of size 3 need have nothing in common, but two of size D do."""
        named = isinstance(first.size, Dim) and first.size == second.size
        return named or linked_axes(self.graph, first.axis, second.axis)

    def _alike(self, own: _NamedAxis, others: list[_NamedAxis]) -> list[_NamedAxis]:
        linked = [other for other in others if linked_axes(self.graph, other.axis, own.axis)]
        return linked or [other for other in others if other.size == own.size]


def linked_axes(graph: Graph, first: Axis, second: Axis) -> bool:
    """Whether one index runs along both axes, as j does for W and x in Σ_j W[i, j] x[j]."""
    return first == second or second in _links(graph).get(first, ())


@lru_cache(maxsize=64)
def _links(graph: Graph) -> dict[Axis, set[Axis]]:
    """Maps each axis to all that share an index with it, directly or by way of others."""
    met: dict[sp.Expr, set[Axis]] = {}
    for factor in (*graph.factors, *graph.priors):
        # The axes of one draw, and those of its arguments, are all alike: a covariance has two.
        node, at, rank = factor.node, factor.whole.indices, factor.family.rank
        own = fresh_indices(node.axes[-1:])
        bodies = [entry_at(array, own * len(shape_of(array))) for array in factor.whole.arguments]
        for entry in _entries(Entry(node, *at, *own * rank) if node.axes else node, *bodies):
            for position, index in enumerate(entry.indices):
                met.setdefault(index, set()).add((entry.base.name, position))
    links: dict[Axis, set[Axis]] = {}
    for axes in (axes for index, axes in met.items() if isinstance(index, Index)):
        joined = axes.union(*(links.get(axis, ()) for axis in axes))
        links.update(dict.fromkeys(joined, joined))
    return links


def _entries(*exprs: sp.Basic) -> Iterator[Entry]:
    """Finds the entries of variables, with a fresh index for each sum."""
    for expr in exprs:
        if isinstance(expr, Entry) and isinstance(expr.base, Variable):
            yield expr
        yield from _entries(*([expr.open()[1]] if isinstance(expr, Binder) else expr.args))


def require_one_order_of_dims(given: dict[str, Data]) -> None:
    """xarray names its axes, and so shows where one array is the transpose of another."""
    named = [(what, value.dims) for what, value in given.items() if is_xarray(value) and value.dims]
    for (first, own), (second, other) in itertools.permutations(named, 2):
        shared = [dim for dim in own if dim in other]
        if own[0] in other[1:] or shared != [dim for dim in other if dim in own]:
            raise SymlimitsError(
                f"{first} has the dims {own}, but {lowered(second)} has {other}. "
                "Put them in one order with .transpose(), the data points first."
            )
