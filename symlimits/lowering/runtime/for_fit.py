"""What a fit does differently from an exported function: speed, and no exception or NaN."""

from typing import Any

import numpy as np

from .. import contraction
from ..one_hot import OneHot
from . import for_numpy, shared

Array = Any
IMPOSSIBLE = -1e200  # a log probability that can still be multiplied by 0
_PAIRED = np.poly([k * (k - 9) for k in range(5)])  # ∏ (x + k) up to k = 9, in x (x + 9)
_PAIRED_SLOPE = np.polyder(_PAIRED)
# The asymptotic series, in falling powers of 1 / x².
_DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0)
_STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)

einsum = contraction.contract
long_last = contraction.long_last


def xlogy(x: Array, y: Array) -> Array:
    """A weight that is only rounding error must not make a state impossible."""
    if isinstance(x, OneHot):
        return x.with_values(xlogy(x.values, x.gathered(y)))
    possible = np.greater(y, 0)
    if possible.all():
        return x * np.log(y)
    logs = np.log(np.where(possible, y, 1.0))
    return x * logs + np.where(possible | (np.abs(x) < 1e-14), 0.0, x * IMPOSSIBLE)


def xlog1py(x: Array, y: Array) -> Array:
    return x * np.log1p(y) if np.all(y > -1) else xlogy(x, 1 + y)


def loggamma(x: Array) -> Array:
    """Many small counts are looked up in a table, which takes a fraction of the time."""
    from scipy.special import gammaln

    if np.size(x) > 4096 and x.flat[0] % 1 == 0 and 0 < x.min() <= (top := x.max()) < 1024:
        counts = x.astype(np.intp)
        return gammaln(np.arange(top + 1))[counts] if np.array_equal(counts, x) else gammaln(x)
    return gammaln(x)


def _are_many_and_positive(x: Array) -> bool:
    return np.size(x) > 4096 and 1e-100 < np.min(x) <= np.max(x) < 1e25


def digamma_tail(x: Array) -> Array:
    if not _are_many_and_positive(x):
        return shared.digamma_tail(x)
    return np.log1p(10 / x) - _digamma_shortfall(x)


def polygamma(order: int, x: Array) -> Array:
    if order or not _are_many_and_positive(x):
        return for_numpy.polygamma(order, x)
    return np.log(x + 10) - _digamma_shortfall(x)


def _digamma_shortfall(x: Array) -> Array:
    """log(x + 10) - ψ(x), by ψ(x) = ψ(x + 10) - Σ 1/(x + k). numpy takes half scipy's time."""
    inverse, product = 1 / (x + 10), x * (x + 9)
    total = _horner(_PAIRED_SLOPE, product) / _horner(_PAIRED, product) * (2 * x + 9)
    return total + inverse / 2 + _horner(_DIGAMMA_SERIES, inverse * inverse)


def loggamma_tail(x: Array) -> Array:
    """By Γ(x) = Γ(x + 10) / ∏ (x + k)."""
    if not _are_many_and_positive(x):
        return shared.loggamma_tail(x)
    inverse, steps = 1 / (x + 10), np.log(_horner(_PAIRED, x * (x + 9))) - 10 * np.log(x)
    series = _horner(_STIRLING_SERIES, inverse * inverse) * inverse
    return (x + 9.5) * np.log1p(10 / x) - 10 - steps + series


def _horner(coefficients: Array, x: Array) -> Array:
    """`np.polyval`, in place."""
    total = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    return np.add(total, coefficients[-1], out=total)


def softplus(x: Array) -> Array:
    """numpy vectorises exp and log1p, but not logaddexp. They work in place, in the cache."""
    tail = np.copysign(x, -1.0, out=np.empty_like(x, float))
    return np.maximum(x, 0) + np.log1p(np.exp(tail, out=tail), out=tail)


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):  # an infinite exp gives 0, as it should
        return 1 / (1 + np.exp(np.negative(x)))


def logsumexp(x: Array) -> Array:
    """numpy reduces a short last axis slowly, so that axis goes first."""
    x = np.moveaxis(x, -1, 0)
    x = np.ascontiguousarray(x) if len(x) < 16 else x
    top = x.max(0)
    top = top if np.isfinite(top).all() else np.nan_to_num(top, posinf=0.0, neginf=0.0)
    return top + np.log(np.exp(x - top).sum(0))


def log_mgf(p: Array, x: Array) -> Array:
    if -700 < np.min(x) <= np.max(x) < 700:
        return np.log((1 - p) + p * np.exp(x))
    return np.logaddexp(np.log1p(-p), np.log(p) + x)


def switched_max(bits: Array, heights: Array) -> Array:
    """max_h bits[..., h] heights[h], in time that grows with the bits that are on."""
    on = np.reshape(bits, (-1, len(heights))) != 0
    rows, columns = np.divmod(np.flatnonzero(on), len(heights))
    counts = np.bincount(rows, minlength=len(on))
    order = np.argsort(-counts, kind="stable")
    starts, counts = (np.cumsum(counts) - counts)[order], counts[order]
    tops = np.zeros((len(on), *heights.shape[1:]))
    tops[counts == len(heights)] = -np.inf
    heights = np.ascontiguousarray(heights)
    for rank in range(counts.max(initial=0)):
        busy = tops[: np.count_nonzero(counts > rank)]
        np.maximum(busy, heights.take(columns[starts[: len(busy)] + rank], 0), out=busy)
    return tops.take(np.argsort(order), 0).reshape(bits.shape[:-1] + heights.shape[1:])


def _small_determinants(stack: Array) -> Array | None:
    """Of many matrices of size 1 or 2, for which a call to LAPACK costs far more than its work."""
    if stack.ndim < 3 or stack.shape[-1] > 2:
        return None
    found = stack[..., 0, 0]
    if stack.shape[-1] == 2:
        found = found * stack[..., 1, 1] - stack[..., 0, 1] * stack[..., 1, 0]
    return found if np.all((found > 1e-200) & (found < 1e200)) else None


def logdet(matrix: Array) -> Array:
    found = _small_determinants(matrix)
    return np.linalg.slogdet(matrix)[1] if found is None else np.log(found)


def inverse(matrix: Array) -> Array:
    """Singular normal equations have many solutions, and the shortest will do."""
    if (determinants := _small_determinants(matrix)) is not None:
        if matrix.shape[-1] == 1:
            return 1 / matrix
        return matrix[..., ::-1, ::-1].mT * [[1, -1], [-1, 1]] / determinants[..., None, None]
    try:
        found = np.linalg.inv(matrix)
        is_symmetric = found.ndim == 2 and np.abs(matrix - matrix.T).max() <= 1e-13 * matrix.max()
        return (found + found.T) / 2 if is_symmetric else found
    except np.linalg.LinAlgError:
        return np.linalg.pinv(np.nan_to_num(matrix), hermitian=True)


def refined(solution: Array, matrix: Array, inverse: Array, vector: Array) -> Array:
    """`solution` is `inverse` times `vector`, which errs with the matrix's condition number.

    Where that is large, one step of iterative refinement gives the accuracy of a linear solve.
    """
    if not (matrix.diagonal(0, -2, -1) * inverse.diagonal(0, -2, -1)).max(initial=0) > 1e3:
        return solution
    residual = vector - np.einsum("...ij,...j->...i", matrix, solution)
    return solution + np.einsum("...ij,...j->...i", inverse, residual)


def solve(matrix: Array, columns: Array) -> Array:
    """On the unit-diagonal matrix, with a ridge that shows only if it is singular."""
    diagonal = np.abs(matrix.diagonal(0, -2, -1))
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))[..., None]
    unit = matrix * scale * scale.mT
    np.einsum("...ii->...i", unit)[...] *= 1 + 2e-15
    try:
        return scale * np.linalg.solve(unit, scale * columns)
    except np.linalg.LinAlgError:
        return scale * (inverse(unit) @ (scale * columns))
