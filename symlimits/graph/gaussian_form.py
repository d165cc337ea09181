"""Whether a factor is Gaussian, read from its log density and not from its family's name."""

from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from ..expressions import (
    Inverse,
    Tensor,
    Total,
    Variable,
    degree,
    deltas,
    derivative,
    entry_at,
    fresh_indices,
    replace_entries,
)
from .factors import Factor


class GaussianForm(NamedTuple):
    """The mean and the spread of a Gaussian factor, as formulas.

    `mean` has the node's shape. So has `spread` if the entries are independent, and it then
    holds their variances. Otherwise it is the covariance, with the node's shape twice.
    """

    mean: sp.Expr
    spread: sp.Expr
    is_diagonal: bool


@lru_cache(maxsize=4096)
def gaussian_form(factor: Factor) -> GaussianForm | None:
    """Gives None unless the log density is quadratic in the node, over the whole real line."""
    family, (indices, _, _, arguments) = factor.family, factor.whole
    if family.support != "real" or family.ends is not None:
        return None
    x = Variable("x", factor.node.axes[len(indices) :], identity="gaussian form")  # one draw
    log_density = sp.S(family.log_density(x, *arguments))
    if degree(log_density, frozenset([x])) != 2:
        return None

    # The mean is one Newton step from anywhere. From the location that step is mostly just 0.
    start = dict(zip(family.domains, arguments, strict=True)).get(family.location or "", sp.S(0))
    i, j = fresh_indices(x.axes), fresh_indices(x.axes)
    gradient = derivative(log_density, x, j)
    precision = -derivative(gradient, x, i)
    gradient = replace_entries(gradient, x, lambda *at: entry_at(start, at) if at else start)
    if not family.ranks:
        mean = Tensor(start + gradient / precision, *indices)
        return GaussianForm(mean, Tensor(1 / precision, *indices), True)
    row, column = fresh_indices(x.axes * 2)
    cov = Tensor(Inverse(precision, *i, *j, row, column), row, column)
    step = Total(entry_at(cov, [row, *j]) * gradient, *j)
    mean = Tensor(entry_at(start, [row]) + step, *indices, row)
    others = fresh_indices(index.size for index in indices)  # two copies are independent
    entry = deltas(indices, others) * entry_at(cov, [row, column])
    return GaussianForm(mean, Tensor(entry, *indices, row, *others, column), False)
