"""The array functions that declarations may use."""

from typing import Any

import sympy as sp

from ..errors import SymlimitsError
from . import special
from .arrays import Tensor, as_array, describe, elementwise, open_array
from .expectation import Expect
from .indexing import indicators
from .indices import Delta, Index, fresh, fresh_indices, relabel, substitute
from .matrices import Inverse, LogDet
from .reductions import LogSumExp, Maximum, Product, Total
from .rewrite import multiply_out
from .scope import Scope
from .symbols import Previous, checked_shape, variables

__all__ = [
    "abs",
    "cos",
    "diag",
    "exp",
    "expect",
    "eye",
    "inv",
    "log",
    "logdet",
    "max",
    "maximum",
    "normal_cdf",
    "one_hot",
    "prod",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "sum",
    "tanh",
]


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


def expect(x: Any, *, steps: str | None = None) -> sp.Expr:
    """⟨x⟩, the mean over q and the data, and over all rows or steps if x repeats.

    In a chain, `steps` may choose the "first" step or the "later" ones. A mean that holds
    `chain.previous` runs over the later ones.
    """
    indices, body = open_array(x)
    held = [variable for variable in variables(body) if variable.random]
    looks_back = any(isinstance(variable, Previous) for variable in held)
    if steps not in (None, "first", "later") or (looks_back and steps == "first"):
        raise SymlimitsError(
            f'steps={steps!r} does not fit. Choose "later", or "first" without a previous step.'
        )
    scope = Scope.SHARED if all(variable.shared for variable in held) else Scope.POINT
    if steps or looks_back:
        scope = Scope.FIRST if steps == "first" else Scope.NEXT
    elif any(getattr(variable, "per_step", False) for variable in held):
        scope = Scope.STEP
    return Tensor(Expect(body, scope), *indices)


def _open_square(x: Any, name: str) -> tuple[list[Index], Index, Index, sp.Expr, sp.Expr | None]:
    """A stack of matrices A, opened. Our nodes need symmetry, so without it AᵀA comes too."""
    indices, entry = open_array(x)
    if len(indices) < 2 or indices[-1].size != indices[-2].size:
        raise SymlimitsError(f"{name} takes square matrices, not {describe(as_array(x))}.")
    *stack, i, j = indices
    if multiply_out(entry - relabel(entry, {i: j, j: i})) == 0:
        return stack, i, j, entry, None
    k = fresh(i.size)
    return stack, i, j, entry, Total(relabel(entry, {i: k, j: i}) * relabel(entry, {i: k}), k)


def inv(x: Any) -> sp.Expr:
    """The inverse of a matrix, or of each matrix on the last two axes."""
    stack, i, j, entry, gram = _open_square(x, "inv")
    a, b, k = fresh_indices([i.size] * 3)
    if gram is None:
        return Tensor(Inverse(entry, i, j, a, b), *stack, a, b)
    return Tensor(Total(Inverse(gram, i, j, a, k) * relabel(entry, {i: b, j: k}), k), *stack, a, b)


def logdet(x: Any) -> sp.Expr:
    """log |det x| of a matrix, or of each in a stack. A symmetric one must be positive definite."""
    stack, i, j, entry, gram = _open_square(x, "logdet")
    return Tensor(LogDet(entry, i, j) if gram is None else LogDet(gram, i, j) / 2, *stack)
