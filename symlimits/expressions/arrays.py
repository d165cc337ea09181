"""Array expressions with numpy's rules, held in index form."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from .calls import Call, FunctionSymbol
from .indices import (
    Binder,
    Delta,
    Entry,
    Formula,
    Index,
    deltas,
    free_indices,
    fresh_indices,
    relabel,
    substitute,
)
from .powers import build
from .reductions import Total
from .symbols import DOUBLE_BITS, Constant, Shape, Shaped, Variable, exact, require_floats

MAX_DEPTH = 60
MAX_OPERATIONS = 5_000


class Tensor(Shaped, Binder):
    """An array, with args (entry, *indices)."""

    @classmethod
    def build(cls, body: sp.Expr, bound: tuple[Index, ...], outer: tuple[Any, ...]) -> sp.Expr:
        if not bound:
            return body
        whole = isinstance(body, Entry) and body.indices == bound
        if whole and isinstance(body.base, Variable) and body.base.states is None:
            return body.base
        return cls.close(body, bound)

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return tuple(index.size for index in self.bound)

    def doit(self, **hints: Any) -> Any:
        entries = None if free_indices(self) else self.entries()
        if entries is None:
            return Formula.doit(self, **hints)
        return sp.ImmutableDenseNDimArray([e.doit(**hints) for e in entries.flat], entries.shape)

    def _eval_evalf(self, prec: int) -> Any:
        written = self if self.free_symbols else self.doit()
        return None if isinstance(written, Tensor) else written.applyfunc(lambda e: e._evalf(prec))


def shape_of(array: sp.Expr) -> Shape:
    return array.shape if isinstance(array, Tensor | Variable) else ()


def open_array(value: Any) -> tuple[tuple[Index, ...], sp.Expr]:
    """Fresh indices for the axes of anything that `as_array` takes, and its entry there."""
    array = as_array(value)
    if isinstance(array, Tensor):
        return array.open()
    indices = fresh_indices(shape_of(array))
    return indices, Entry(array, *indices)


def as_array(value: Any) -> sp.Expr:
    """A scalar expression, an array variable or a Tensor, from what a user wrote."""
    if isinstance(value, sp.MatrixBase | sp.NDimArray):
        value = value.tolist()
    if not isinstance(value, sp.Expr):
        return _from_numbers(value)
    _check_size(value)
    if isinstance(value, FunctionSymbol):
        raise SymlimitsError(f"{value.name!r} is a function. Call it: {value.name}(z).")
    if isinstance(value, Variable) and value.states is not None:
        *at, state = fresh_indices(value.axes)
        return Tensor(Total(state * Entry(value, *at, state), state), *at)
    if value.is_Float:
        return exact(value)
    if isinstance(value, Variable | Tensor) or not _needs_reading(value):
        return value
    if isinstance(value, Formula):
        return value.xreplace({number: exact(number) for number in value.atoms(sp.Float)})
    return elementwise(value.func, *value.args)


@lru_cache(maxsize=50_000)
def _needs_reading(expr: sp.Basic) -> bool:
    """Whether sympy's own arithmetic left a float or a whole array in a scalar expression."""
    if isinstance(expr, Variable):
        return bool(expr.axes) or isinstance(expr, FunctionSymbol)
    if isinstance(expr, Formula):
        return isinstance(expr, Tensor) or expr.has(sp.Float)
    return isinstance(expr, sp.Expr) and (expr.is_Float or any(map(_needs_reading, expr.args)))


@lru_cache(maxsize=50_000)
def _measure(expr: sp.Basic) -> tuple[int, int]:
    if isinstance(expr, Index | Entry) and not isinstance(expr.args[0], Call):
        return 1, 1
    inner = [_measure(arg) for arg in expr.args]
    own = len(expr.bound) if isinstance(expr, Total) else 1
    return own + max((d for d, _ in inner), default=0), 1 + sum(n for _, n in inner)


def _check_size(expr: sp.Expr) -> None:
    try:
        depth, operations = _measure(expr)
    except RecursionError:
        depth, operations = MAX_DEPTH + 1, 0
    if depth > MAX_DEPTH or operations > MAX_OPERATIONS:
        raise SymlimitsError(
            f"An expression is past the limit of depth {MAX_DEPTH} or {MAX_OPERATIONS:,} "
            "operations. Write it with arrays, or as an unspecified sl.function."
        )


def _from_numbers(value: Any) -> sp.Expr:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise SymlimitsError(f"The rows of {value!r} differ in length.") from error
    if array.dtype == object and array.ndim and array.size:
        return _stack(array)
    if hasattr(value, "denominator") and not array.ndim:
        return sp.Rational(int(value.numerator), int(value.denominator))
    if array.dtype.kind not in "biuf" or not array.size:
        raise SymlimitsError(
            f"{value!r} cannot be part of an expression. "
            "Use real numbers, arrays of them, parameters, inputs and nodes."
        )
    array = array.astype(float)
    exact(np.abs(array).max())  # refuses nan and inf
    indices = fresh_indices(map(sp.Integer, array.shape))
    if (array == array.flat[0]).all():
        return Tensor(exact(array.flat[0]), *indices)
    if array.ndim == 2 and np.array_equal(array, np.diag(np.diag(array))):
        return Tensor(Delta(*indices) * entry_of_value(np.diag(array), indices[:1]), *indices)
    return Tensor(Entry(Constant(array), *indices), *indices)


def _stack(items: np.ndarray) -> sp.Expr:
    """An array from a nested list of expressions of one shape."""
    arrays = [as_array(item) for item in items.flat]
    require_floats(*arrays)
    floats = (f for item in items.flat if isinstance(item, sp.Expr) for f in item.atoms(sp.Float))
    bits = max((number._prec for number in floats), default=DOUBLE_BITS)
    outer = fresh_indices(map(sp.Integer, items.shape))
    inner, entries = ((), arrays) if all(a.is_Rational for a in arrays) else broadcast(arrays)
    coefficients: dict[sp.Expr, np.ndarray] = {}
    for position, entry in zip(np.ndindex(items.shape), entries, strict=True):
        number, rest = entry.as_coeff_Mul()
        if number:
            if rest not in coefficients:
                coefficients[rest] = np.zeros(items.shape, dtype=object)
            coefficients[rest][position] = number
    if len(coefficients) == 1:  # a number array times one expression, as numpy builds it
        ((rest, numbers),) = coefficients.items()
        parts = (entry_of_value(part, outer) for part in _as_doubles(numbers, bits))
        return Tensor(rest * sp.Add(*parts), *outer, *inner)
    placed = zip(np.ndindex(items.shape), entries, strict=True)
    return Tensor(sp.Add(*(deltas(outer, at) * entry for at, entry in placed)), *outer, *inner)


def _as_doubles(numbers: np.ndarray, bits: int) -> Iterator[np.ndarray]:
    """Arrays of doubles that add up to these rationals, to this precision. Mostly there is one."""
    yield (part := numbers.astype(float))
    for _ in range(0 if bits <= DOUBLE_BITS else bits // (DOUBLE_BITS - 1)):
        numbers = numbers - np.frompyfunc(exact, 1, 1)(part)
        yield (part := numbers.astype(float))


def entry_of_value(value: Any, at: Sequence[sp.Expr]) -> sp.Expr:
    """The entry at `at` of a value that stands for an array. A scalar stands for every entry."""
    if isinstance(value, sp.MatrixBase) and len(at) == 1 and 1 in value.shape:
        value = list(value)
    indices, body = open_array(value)
    if not indices:
        return body
    sizes = [(i.size, j.size) for i, j in zip(indices, at, strict=False) if isinstance(j, Index)]
    if len(indices) != len(at) or any(a.is_Integer and b.is_Integer and a != b for a, b in sizes):
        raise SymlimitsError(f"The value {value} does not have the shape of the array it replaces.")
    return substitute(body, dict(zip(indices, at, strict=True)))


def describe(array: sp.Expr) -> str:
    return f"{array} with shape {shape_of(array)}"


def broadcast(values: Sequence[Any], shape: Shape = ()) -> tuple[tuple[Index, ...], list[sp.Expr]]:
    """Common indices for arrays that broadcast, with each other and `shape`, and their entries."""
    arrays = [as_array(value) for value in values]
    sizes = list(shape)
    for array in arrays:
        own = shape_of(array)
        sizes = [sp.S.One] * (len(own) - len(sizes)) + sizes
        for axis, size in enumerate(own, len(sizes) - len(own)):
            if sizes[axis] == 1:
                sizes[axis] = size
            elif size not in (1, sizes[axis]):
                shown = [describe(array) for array in arrays if shape_of(array)]
                shown += [f"the shape {shape}"] if shape else []
                raise SymlimitsError(
                    f"These shapes do not match: {'; '.join(shown)}. "
                    f"Dims match by name, and {size} is not {sizes[axis]}."
                )
    indices = fresh_indices(sizes)
    return indices, [entry_at(array, indices) for array in arrays]


def entry_at(array: sp.Expr, indices: Sequence[Index]) -> sp.Expr:
    """The entry of `array`, broadcast against distinct fresh indices."""
    own, body = open_array(array)
    pairs = list(zip(own[::-1], indices[::-1], strict=False))
    body = substitute(body, {i: sp.S.Zero for i, j in pairs if i.size != j.size})
    return relabel(body, {i: j for i, j in pairs if i.size == j.size})


def elementwise(op: Callable[..., sp.Expr], *values: Any) -> sp.Expr:
    indices, entries = broadcast(values)
    return Tensor(build(op, *entries), *indices)


def transpose(value: Any) -> sp.Expr:
    indices, body = open_array(value)
    return Tensor(body, *indices[::-1])


def matmul(left: Any, right: Any) -> sp.Expr:
    left, right = as_array(left), as_array(right)
    (rows, a), (columns, b) = open_array(left), open_array(right)
    problem = f"Cannot multiply {describe(left)} by {describe(right)}"
    if not rows or not columns:
        raise SymlimitsError(f"{problem}: @ needs arrays. Use * for a scalar.")
    inner = columns[-2] if len(columns) > 1 else columns[0]
    if rows[-1].size != inner.size:
        raise SymlimitsError(f"{problem}: the shapes meet in {rows[-1].size} and {inner.size}.")
    b = relabel(b, {inner: rows[-1]})
    stacks, (a, b) = broadcast([Tensor(a, *rows[:-2]), Tensor(b, *columns[:-2])])
    kept = (*stacks, *rows[-2:-1], *columns[1:][-1:])
    return Tensor(Total(a * b, rows[-1]), *kept)
