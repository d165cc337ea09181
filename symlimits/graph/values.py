"""Reading the numbers that users give for dims, parameters and functions."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Dim, Entry, FunctionSymbol, Shape, Variable
from ..families.domains import DESCRIPTIONS, inside
from .probes import sized
from .structure import Graph, look_up


class Sizes(dict[str, Any]):
    """The size of each dim by name, inferred from whatever shows it."""

    def __init__(self, graph: Graph, dims: Any = None) -> None:
        super().__init__()
        self._sources: dict[str, str] = {}
        for name, size in as_mapping(dims, "dims").items():
            dim = look_up(graph.dims, name, "dims", "dim")
            whole = isinstance(size, Real) and np.isfinite(float(size)) and size == int(float(size))
            if not (
                isinstance(size, Real) and float(size) >= 1 and (whole or dim in graph.lengths)
            ):
                raise SymlimitsError(f"dims gives {dim} = {size!r}. A size is a positive int.")
            self[dim.name], self._sources[dim.name] = int(float(size)) if whole else size, "dims"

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
        if missing := [name for name in graph.dims if name not in self]:
            example = ", ".join(f"{name!r}: 3" for name in missing)
            raise SymlimitsError(
                f"Nothing shows the size of {', '.join(missing)}. Give dims={{{example}}}."
            )
        for factor in graph.factors:
            for array in factor.arguments.values():
                self._check_int_indices(array, factor.node.name)

    def _check_int_indices(self, array: sp.Expr, node: str) -> None:
        for entry in array.atoms(Entry):
            for axis, index in zip(entry.base.axes, entry.indices, strict=True):
                if isinstance(axis, Dim) and (index.is_Integer or index.is_Add):
                    position, size = int(index.as_coeff_Add()[0]), self[axis.name]
                    if not -size <= position < size:
                        raise SymlimitsError(
                            f"Node {node!r} reads entry {position} of {entry.base}, "
                            f"but {axis} = {size}."
                        )

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def as_mapping(given: Any, what: str) -> Mapping[Any, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise SymlimitsError(f"{what} takes a dict by name, not {type(given).__name__}.")
    return given or {}


def as_numbers(value: Any, what: str) -> np.ndarray:
    """A float64 copy. Masked entries become NaN."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        return np.ma.filled(np.ma.array(value, dtype=float, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise SymlimitsError(f"{what} is no array of real numbers: {error}") from None


def read_params(
    graph: Graph, given: Any, what: str, sizes: Sizes, masks: bool = False
) -> dict[str, np.ndarray]:
    """Checked values, which teach `sizes`. With `masks`, a masked entry comes back as NaN."""
    values = {}
    for name, value in as_mapping(given, what).items():
        parameter = look_up(graph.params, name, what, "parameter")
        label = f"{parameter.name} in {what}"
        array = as_numbers(value, label)
        free = np.ma.getmaskarray(value) & masks if np.ma.isMaskedArray(value) else False
        if array.ndim or parameter.domain in ("spd", "simplex"):
            sizes.match(parameter.shape, array.shape, label)
        if not _may_be_inside(array, np.broadcast_to(free, array.shape), parameter.domain):
            raise SymlimitsError(f"{label} must be {DESCRIPTIONS[parameter.domain]}.")
        values[parameter.name] = array
    return values


def _may_be_inside(array: np.ndarray, free: np.ndarray, domain: str) -> bool:
    if not free.any():
        return bool(inside(array, domain).all())
    if domain == "spd":
        return bool(
            np.allclose(array, array.mT, equal_nan=True) and np.isfinite(array[~free]).all()
        )
    if domain == "simplex":
        held = np.where(free, 0, array)
        rows = np.where(free.any(-1), held.sum(-1) <= 1 + 1e-9, inside(held, domain))
        return bool(rows.all() and (held >= 0).all())
    return bool(inside(array[~free], domain).all())


def at_full_shape(graph: Graph, values: dict[str, np.ndarray], sizes: Sizes) -> dict[str, Any]:
    """One number stands for every entry. Rounding in a simplex or a symmetric matrix is removed."""
    full = {}
    for name, array in values.items():
        parameter = graph.params[name]
        array = np.array(np.broadcast_to(array, sized(parameter.shape, sizes)))
        if parameter.domain == "simplex":
            array /= np.nan_to_num(array.sum(-1, keepdims=True), nan=1.0)
        full[name] = (array + array.mT) / 2 if parameter.domain == "spd" else array
    return full


def require_params(graph: Graph, values: Mapping[str, Any]) -> None:
    if missing := [name for name in graph.params if name not in values]:
        raise SymlimitsError(f"params has no value for {', '.join(missing)}.")


def read_functions(graph: Graph, given: Any, sizes: Sizes) -> dict[str, Callable[..., Any]]:
    """The user's callables, wrapped so that a wrong result is named."""
    functions = {
        look_up(graph.functions, name, "functions", "function").name: function
        for name, function in as_mapping(given, "functions").items()
    }
    if missing := [name for name in graph.functions if not callable(functions.get(name))]:
        raise SymlimitsError(
            f"The function {missing[0]!r} is unspecified. Give functions={{{missing[0]!r}: f}}, "
            "where f maps a stack of arguments to a stack of values."
        )
    return {name: _checked(graph.functions[name], f, sizes) for name, f in functions.items()}


def _checked(symbol: FunctionSymbol, function: Callable[..., Any], sizes: Sizes) -> Any:
    def call(*stacks: np.ndarray) -> np.ndarray:
        what = f"The result of the function {symbol.name!r}"
        result = as_numbers(function(*(stack.copy() for stack in stacks)), what)
        wanted = (len(stacks[0]), *sized(symbol.shape, sizes))
        if result.shape != wanted:
            raise SymlimitsError(
                f"{what} has shape {result.shape}, but a stack of {wanted[0]} needs {wanted}."
            )
        if not inside(result, symbol.domain).all():
            raise SymlimitsError(f"{what} must be {DESCRIPTIONS[symbol.domain]}.")
        return result

    return call


def one_hot(variable: Variable, values: np.ndarray, sizes: Mapping[str, Any]) -> np.ndarray:
    """Values as they are stored: a categorical one is one-hot, and NaN is no state."""
    if variable.states is None:
        return values
    return 1.0 * (values[..., None] == np.arange(*sized(variable.axes, sizes)))
