"""The mean and the variance of a user's density, by quadrature or summation."""

from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..lowering import Lowerer, Value
from ..lowering.backends import FIT
from .analysis import Analysis
from .analysis.density import Density
from .analysis.measure import in_floats, measure
from .templates import Template

_ROWS = 256


class NumericMoment(sp.Function):
    """The mean (order 1) or the variance (order 2) of `density`, at its parameters."""

    is_real = True
    is_number = False
    density: ClassVar[Density]
    order: ClassVar[int]

    def _hashable_content(self) -> tuple[Any, ...]:
        # sympy sorts by class name and content, and all these classes have one name.
        return (repr(self.density), str(self.order), *self.args)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _node, (self.density, self.order, self.args)

    def _lower(self, lowerer: Lowerer) -> Value:
        if lowerer.backend is not FIT:
            raise SymlimitsError("The moments of your own family are numeric, and do not export.")
        function = partial(_moment, self.density, self.order)
        return lowerer.apply(lowerer.bind("moment", function), *self.args)


@cache
def _node_class(density: Density, order: int) -> Any:
    return type("NumericMoment", (NumericMoment,), {"density": density, "order": order})


def _node(density: Density, order: int, args: tuple[sp.Expr, ...]) -> sp.Expr:
    return _node_class(density, order)(*args)


def numeric_moments(analysis: Analysis) -> tuple[Template, Template] | tuple[None, None]:
    """A family's `mean` and `variance`. Only its shape parameters need any quadrature."""
    standard, params = analysis.standard, analysis.density.params
    if standard.density.support.periodic:
        return None, None
    mean, variance = (_node(standard.density, k, standard.density.params) for k in (1, 2))
    return (
        Template(standard.location + standard.scale * mean, params),
        Template(standard.scale**2 * variance, params),
    )


def _moment(density: Density, order: int, *values: Any) -> np.ndarray:
    """NaN where the integral diverges, or converges too slowly."""
    columns = np.broadcast_arrays(*values)
    table = np.stack([column.ravel() for column in columns], 1) if values else np.empty((1, 0))
    distinct, rows = np.unique(table, axis=0, return_inverse=True)
    found = []
    for points in np.array_split(distinct.astype(float), 1 + len(distinct) // _ROWS):
        origin, mean = _about_an_end(density, points, 1)
        found.append(
            origin + mean if order == 1 else _about_an_end(density, points, 2)[1] - mean**2
        )
    return np.concatenate(found)[rows].reshape(columns[0].shape if values else ())


def _about_an_end(density: Density, points: np.ndarray, power: int) -> tuple[Any, Any]:
    """An end of the support, or 0, and E (x - that)^power. Each side of it is a positive mass."""
    support = density.support
    origin = next((end for end in (support.low, support.high) if not end.is_infinite), sp.S.Zero)
    total = np.zeros(len(points))
    for sign, side in ((1, replace(support, low=origin)), (-1, replace(support, high=origin))):
        if side.low != side.high:
            log_p = density.log_p + power * sp.log(sign * (density.x - origin))
            found = measure(replace(density, log_p=log_p, support=side), points)
            total += np.where(found.error <= 1e-7 * found.mass, sign**power * found.mass, np.nan)
    return in_floats(origin, density.params)(*points.T), total
