"""The array functions that declarations may use."""

from typing import Any

import sympy as sp

from ..errors import SymlimitsError
from . import special
from .arrays import Tensor, as_array, describe, elementwise, open_array
from .indexing import indicators
from .indices import Delta, Index, fresh, fresh_indices, substitute
from .reductions import LogSumExp, Maximum, Product, Total
from .symbols import checked_shape


def exp(x: Any) -> sp.Expr:
    """eˣ, entry by entry."""
    return elementwise(sp.exp, x)


def log(x: Any) -> sp.Expr:
    """The natural logarithm, entry by entry."""
    return elementwise(sp.log, x)


def sqrt(x: Any) -> sp.Expr:
    """√x, entry by entry."""
    return elementwise(sp.sqrt, x)


def abs(x: Any) -> sp.Expr:
    """|x|, entry by entry."""
    return elementwise(sp.Abs, x)


def sin(x: Any) -> sp.Expr:
    """sin x, entry by entry."""
    return elementwise(sp.sin, x)


def cos(x: Any) -> sp.Expr:
    """cos x, entry by entry."""
    return elementwise(sp.cos, x)


def tanh(x: Any) -> sp.Expr:
    """tanh x, entry by entry."""
    return elementwise(sp.tanh, x)


def sigmoid(x: Any) -> sp.Expr:
    """1 / (1 + e⁻ˣ), entry by entry."""
    return elementwise(special.sigmoid, x)


def softplus(x: Any) -> sp.Expr:
    """log(1 + eˣ), entry by entry."""
    return elementwise(special.softplus, x)


def normal_cdf(x: Any) -> sp.Expr:
    """Φ(x), the distribution function of the standard normal, entry by entry."""
    return elementwise(special.normal_cdf, x)


def maximum(x: Any, y: Any) -> sp.Expr:
    """The larger of two arrays, entry by entry."""
    return elementwise(sp.Max, x, y)


def _open_axes(x: Any, axis: Any) -> tuple[tuple[Index, ...], list[Index], sp.Expr]:
    """All indices of `x`, those that `axis` names, and its entry."""
    indices, body = open_array(x)
    if axis is None:
        return indices, list(indices), body
    axes = axis if isinstance(axis, tuple) else (axis,)
    valid = all(a in range(-len(indices), len(indices)) for a in axes)
    if not valid or len({a % len(indices) for a in axes}) < len(axes):
        raise SymlimitsError(f"axis={axis} does not fit {describe(as_array(x))}.")
    return indices, [indices[a] for a in axes], body


def _reduce(reduction: Any, x: Any, axis: Any) -> sp.Expr:
    indices, reduced, body = _open_axes(x, axis)
    for index in reduced:
        body = reduction(body, index)
    return Tensor(body, *(index for index in indices if index not in reduced))


def sum(x: Any, axis: int | tuple[int, ...] | None = None) -> sp.Expr:
    """The sum along `axis`, or over all entries."""
    return _reduce(Total, x, axis)


def prod(x: Any, axis: int | tuple[int, ...] | None = None) -> sp.Expr:
    """The product along `axis`, or over all entries."""
    return _reduce(Product, x, axis)


def max(x: Any, axis: int | tuple[int, ...] | None = None) -> sp.Expr:
    """The maximum along `axis`, or over all entries."""
    return _reduce(Maximum, x, axis)


def softmax(x: Any, axis: int = -1) -> sp.Expr:
    """eˣ, scaled to sum to 1 along `axis`."""
    indices, (index, *_), body = _open_axes(x, int(axis))
    return Tensor(sp.exp(body - LogSumExp(body, index)), *indices)


def one_hot(z: Any) -> sp.Expr:
    """A categorical node with one more axis, which is 1 at its state and 0 at the others."""
    if (array := indicators(z)) is None:
        raise SymlimitsError(
            f"one_hot takes a categorical node or input, or entries of one, not {z}."
        )
    return array


def diag(x: Any) -> sp.Expr:
    """The diagonal matrix of a vector, or the diagonal of a square matrix."""
    indices, body = open_array(x)
    if len(indices) == 1:
        column = fresh(indices[0].size)
        return Tensor(Delta(indices[0], column) * body, indices[0], column)
    if len(indices) == 2 and indices[0].size == indices[1].size:
        return Tensor(substitute(body, {indices[1]: indices[0]}), indices[0])
    raise SymlimitsError(f"diag takes a vector or a square matrix, not {describe(as_array(x))}.")


def eye(size: Any) -> sp.Expr:
    """The identity matrix."""
    indices = fresh_indices(checked_shape((size, size), "eye"))
    return Tensor(Delta(*indices), *indices)
