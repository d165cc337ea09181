"""Reading the numbers that users give for dims, parameters and functions."""

import datetime
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Dim, FunctionSymbol, Shape, Variable
from ..families.domains import DESCRIPTIONS, inside
from .categories import Coder, as_states, decoded, is_missing, with_tuples_as_labels
from .labels import AxisLabels, Data, Labels, axis_labels, common_labels, require_one_order_of_dims
from .probes import int_indices, sized
from .structure import Graph, look_up
from .support import check_conditions

MAX_ENTRIES = 2**29  # of one array whose size the dims alone decide: 4 GiB
_TIMES = (np.datetime64, np.timedelta64, datetime.date, datetime.time, datetime.timedelta)


class Sizes(dict[str, Any]):
    """The size of each dim by name, inferred from whatever shows it, and the labels of axes."""

    def __init__(self, graph: Graph, dims: object = None) -> None:
        super().__init__()
        self.labels = AxisLabels(graph)
        self.at_least: dict[str, int] = {}  # what the data shows of a size that it leaves open
        self._sources: dict[str, str] = {}
        for dim, size in by_symbol(graph.dims, dims, "dims", "dim").items():
            # A fit's dims may be passed on: its N is a sum of weights, and its length a mean.
            if dim != graph.n_points:
                if isinstance(size, int | float) and not abs(size) < 2**53:
                    raise SymlimitsError(f"dims gives {dim} a size that no array can have.")
                valid = isinstance(size, Real) and 1 <= float(size) < np.inf
                if not valid or (size % 1 and dim not in graph.lengths):
                    raise SymlimitsError(f"dims gives {dim} = {size!r}. A size is a positive int.")
                size, self._sources[dim.name] = size if size % 1 else int(float(size)), "dims"
            self[dim.name] = size

    def known(self, axis: sp.Expr) -> Any:
        """The size of an axis, or None if nothing has shown it yet."""
        return int(axis) if axis.is_Integer else self.get(axis.name)

    def match(self, axes: Shape, shape: tuple[int, ...], what: str) -> None:
        """Learn the dims among `axes` from an actual shape, or refuse that shape."""
        if len(axes) != len(shape):
            raise SymlimitsError(f"{what} has shape {shape}, but needs {axes}.")
        for axis, size in zip(axes, shape, strict=True):
            known = self.get(axis.name, size) if isinstance(axis, Dim) else axis
            if known != size or size == 0:
                source = self._sources.get(getattr(axis, "name", ""))
                why = f", and {source} gives {axis} = {known}" if source else ""
                raise SymlimitsError(f"{what} has shape {shape}, but needs {axes}{why}.")
            if isinstance(axis, Dim):
                self[axis.name] = size
                self._sources.setdefault(axis.name, what)

    def require(self, graph: Graph) -> None:
        """Refuses sizes that are still unknown, too large, or too small for an int that indexes."""
        if missing := [name for name in graph.dims if name not in self]:
            example = ", ".join(f"{name!r}: {self.at_least.get(name, '...')}" for name in missing)
            shown = [f"{name} >= {n}" for name, n in self.at_least.items() if name in missing]
            why = f" The data shows only that {' and '.join(shown)}." if shown else ""
            raise SymlimitsError(
                f"Nothing shows the size of {', '.join(missing)}.{why} Give dims={{{example}}}."
            )
        for variable in (*graph.params.values(), *graph.nodes.values()):
            self.require_room(variable.axes, repr(variable.name))
        for node, base, axis, position in _int_indices(graph):
            if not -self[axis] <= position < self[axis]:
                raise SymlimitsError(
                    f"Node {node!r} reads entry {position} of {base}, but {axis} = {self[axis]}."
                )

    def require_room(self, axes: Shape, what: str) -> None:
        """Refuse sizes that would only end in a MemoryError, or in a machine that swaps."""
        if (entries := math.prod(sized(axes, self))) > MAX_ENTRIES:
            dims = dict.fromkeys(f"{n} = {self.known(n):,}" for n in axes if n.is_Symbol)
            raise SymlimitsError(
                f"The sizes are too large: {what} has shape {tuple(axes)}, or {entries:,} entries"
                f"{' with ' if dims else ''}{', '.join(dims)}. The limit for one array is "
                f"{MAX_ENTRIES:,} entries (4 GiB). Use smaller dims."
            )


@lru_cache(maxsize=64)
def _int_indices(graph: Graph) -> list[tuple[str, Variable, str, int]]:
    """Lists each int that indexes a dim: the node that uses it, the array, the dim and the int."""
    return [
        (f.node.name, *use) for f in graph.factors for use in int_indices(*f.arguments.values())
    ]


def as_mapping(given: object, what: str) -> Mapping:
    if given is not None and not isinstance(given, Mapping):
        raise SymlimitsError(f"{what} takes a dict by name, not {type(given).__name__}.")
    return given or {}


def by_symbol(known: dict, given: object, what: str, kind: str) -> dict:
    """Reads a user's dict, whose keys are names or symbols of one kind, into one by symbol."""
    return {look_up(known, key, what, kind): x for key, x in as_mapping(given, what).items()}


def as_numbers(value: Data, what: str) -> np.ndarray:
    """Makes a float64 copy of any array. Masked entries, None and pandas' NA become NaN."""
    try:
        array = np.ma.array(decoded(value))
        kinds = set(map(type, array.data.flat)) if array.dtype == object else {array.dtype.type}
        if any(issubclass(kind, _TIMES) for kind in kinds):
            raise SymlimitsError(
                f"{what} holds dates or times ({array.dtype}). Convert them to numbers in a unit "
                "of your choice, as in (t - t[0]) / np.timedelta64(1, 'D')."
            )
        if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
            raise TypeError("it is complex")
        if array.dtype.kind == "V":
            raise TypeError(f"it has the type {array.dtype}")
        if array.dtype == object:
            cells = [np.nan if is_missing(cell) else cell for cell in array.data.flat]
            array = np.ma.array(np.array(cells, float).reshape(array.shape), mask=array.mask)
        return np.ma.filled(array.astype(float), np.nan)
    except SymlimitsError:
        raise
    except OverflowError:
        raise SymlimitsError(f"{what} holds a number too large for a float. Rescale it.") from None
    except (TypeError, ValueError) as error:
        raise SymlimitsError(f"{what} is no array of real numbers: {error}") from None


class Given(dict[str, np.ndarray]):
    """Values by parameter name, with the labels that their axes came with."""

    def __init__(self, what: str) -> None:
        super().__init__()
        self.what = what
        self.labels: dict[str, list[Labels]] = {}


def read_params(graph: Graph, given: Data, what: str, sizes: Sizes, masks: bool = False) -> Given:
    """Checks values of parameters, and learns sizes. With `masks`, a masked entry is NaN."""
    values = Given(what)
    for parameter, value in by_symbol(graph.params, given, what, "parameter").items():
        label = f"{parameter.name} in {what}"
        array = as_numbers(value, label)
        free = np.ma.getmaskarray(value) & masks if np.ma.isMaskedArray(value) else False
        if array.ndim:
            sizes.match(parameter.shape, array.shape, label)
        # Whether one number can be every entry of a simplex or a matrix depends on the sizes.
        domain = parameter.domain
        domain = "positive" if domain in ("spd", "simplex") and not array.ndim else domain
        if not _may_be_inside(array, np.broadcast_to(free, array.shape), domain):
            raise SymlimitsError(f"{label} must be {DESCRIPTIONS[parameter.domain]}.")
        values[parameter.name], values.labels[parameter.name] = array, axis_labels(value, label)
    return values


def _may_be_inside(array: np.ndarray, free: np.ndarray, domain: str) -> bool:
    """Whether some values of the `free` entries could put the array in the domain."""
    if not free.any():
        return bool(inside(array, domain).all())
    if domain == "spd":
        return np.allclose(array, array.mT, equal_nan=True) and bool(
            np.isfinite(array[~free]).all()
        )
    if domain == "simplex":
        held = np.where(free, 0, array)
        rows = np.where(free.any(-1), held.sum(-1) <= 1 + 1e-9, inside(held, domain))
        return bool(rows.all() and (held >= 0).all())
    return bool(inside(array[~free], domain).all())


def at_full_shape(graph: Graph, values: Given, sizes: Sizes) -> dict[str, np.ndarray]:
    """Spreads a single number over all entries, and puts labelled ones in the data's order.

    Rounding in a simplex or a symmetric matrix is removed.
    """
    full = {}
    for name, given in values.items():
        parameter, label = graph.params[name], f"{name} in {values.what}"
        array = sizes.labels.matched(parameter, given, values.labels[name], label)
        array = np.array(np.broadcast_to(array, sized(parameter.shape, sizes)))
        changed = not given.ndim or (values.labels[name] and parameter.domain == "spd")
        if changed and not _may_be_inside(array, np.isnan(array), parameter.domain):
            each = "" if given.ndim else f", but has {given:g} in every entry of {array.shape}"
            raise SymlimitsError(f"{label} must be {DESCRIPTIONS[parameter.domain]}{each}.")
        if parameter.domain == "simplex":
            array /= np.nan_to_num(array.sum(-1, keepdims=True), nan=1.0)
        full[name] = (array + array.mT) / 2 if parameter.domain == "spd" else array
    known = {**sizes, **full}
    for factor in (*graph.factors, *graph.priors):
        check_conditions(factor, known)
    return full


def read_covariates(given: Mapping[Variable, Data], sizes: Sizes) -> dict[Variable, np.ndarray]:
    """The inputs of a sample as numbers, with their labels compared as those of data are."""
    names = {variable: f"Input {variable.name!r}" for variable in given}
    require_one_order_of_dims({names[variable]: value for variable, value in given.items()})
    coders = {v: Coder(names[v]) for v in given if v.states is not None}
    arrays = {}
    rows: dict[str, list[tuple[str, Labels]]] = {}
    for variable, value in given.items():
        what, rank = names[variable], len(variable.shape)
        if variable in coders and not (rank or getattr(variable, "per_step", False)):
            value = with_tuples_as_labels(value)
        codes = coders[variable](value) if variable in coders else None
        array = arrays[variable] = as_numbers(value, what) if codes is None else codes
        labels = axis_labels(value, what) if array.ndim > rank else []
        leading = array.ndim - rank
        for position, own in enumerate(labels[leading:]):
            if own is not None:
                sizes.labels.note(variable, position, own, what)
        kinds = ("row labels", "labels of steps")[: 1 + getattr(variable, "per_step", False)]
        for kind, own in zip(kinds[::-1], labels[:leading][::-1], strict=False):
            rows.setdefault(kind, []).append((what, own))
    for kind, labelled in rows.items():
        common_labels(labelled, kind)
    as_states(arrays, coders, sizes)
    return arrays


def require_params(graph: Graph, values: Mapping) -> None:
    if missing := [name for name in graph.params if name not in values]:
        raise SymlimitsError(f"params has no value for {', '.join(missing)}.")


def read_functions(graph: Graph, given: object, sizes: Sizes) -> dict[str, Callable]:
    """The user's callables, wrapped so that a wrong result is named."""
    functions = by_symbol(graph.functions, given, "functions", "function")
    if missing := [name for name, f in graph.functions.items() if not callable(functions.get(f))]:
        raise SymlimitsError(
            f"The function {missing[0]!r} is unspecified. Give functions={{{missing[0]!r}: f}}, "
            "where f maps a stack of arguments to a stack of values."
        )
    return {s.name: _checked(s, f, sized(s.shape, sizes)) for s, f in functions.items()}


def _checked(symbol: FunctionSymbol, function: Callable, shape: tuple[int, ...]) -> Callable:
    """Wraps a user's function, so that a result of the wrong shape or domain is refused."""

    def call(*stacks: np.ndarray) -> np.ndarray:
        what = f"The result of the function {symbol.name!r}"
        result = as_numbers(function(*(stack.copy() for stack in stacks)), what)
        wanted = (len(stacks[0]), *shape)
        if result.shape != wanted:
            raise SymlimitsError(
                f"{what} has shape {result.shape}, but a stack of {wanted[0]} needs {wanted}."
            )
        if not inside(result, symbol.domain).all():
            raise SymlimitsError(f"{what} must be {DESCRIPTIONS[symbol.domain]}.")
        return result

    return call


def one_hot(variable: Variable, values: np.ndarray, sizes: Mapping) -> np.ndarray:
    """Gives values as they are stored: a categorical one is one-hot, and NaN is no state."""
    if variable.states is None:
        return values
    return 1.0 * (values[..., None] == np.arange(*sized([variable.states], sizes)))
