"""The mean and the variance of a user's density, by quadrature or summation."""

from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..lowering import Lowerer, Value
from ..lowering.backends import FIT
from .analysis import Analysis
from .analysis.density import Density
from .analysis.evaluate import in_floats
from .analysis.measure import distinct_rows, measure
from .entropy_node import NumericFunction
from .templates import Template

_ROWS = 256


class NumericMoment(NumericFunction):
    """The mean, for `orders` (1,), or the variance, for (2,), of the density that is its source."""

    is_number = False

    def _lower(self, lowerer: Lowerer) -> Value:
        if lowerer.backend is not FIT:
            raise SymlimitsError("The moments of your own family are numeric, and do not export.")
        function = partial(_moment, self.source, self.orders[0])
        return lowerer.apply(lowerer.bind("moment", function), *self.args)


def numeric_moments(analysis: Analysis) -> tuple[Template, Template] | tuple[None, None]:
    """A family's `mean` and `variance`. Only its shape parameters need any quadrature."""
    standard, params = analysis.standard, analysis.density.params
    if standard.density.support.periodic:
        return None, None
    shape = standard.density
    mean, variance = (NumericMoment.of(shape, (order,), shape.params) for order in (1, 2))
    mean, variance = standard.location + standard.scale * mean, standard.scale**2 * variance
    return Template(mean, params), Template(variance, params)


def _moment(density: Density, order: int, *values: np.ndarray) -> np.ndarray:
    """Is NaN where the integral diverges, or converges too slowly."""
    (distinct, rows), found = distinct_rows(values), []
    for points in np.array_split(distinct, 1 + len(distinct) // _ROWS):
        origin, mean = _about_an_end(density, points, 1)
        found.append(_about_an_end(density, points, 2)[1] - mean**2 if order > 1 else origin + mean)
    return np.concatenate(found)[rows]


def _about_an_end(density: Density, points: np.ndarray, power: int) -> tuple[np.ndarray, ...]:
    """An end of the support, or 0, and E (x - that)^power. Each side of it is a positive mass."""
    support = density.support
    origin = next((end for end in (support.low, support.high) if not end.is_infinite), sp.S.Zero)
    total = np.zeros(len(points))
    for sign, side in ((1, support._replace(low=origin)), (-1, support._replace(high=origin))):
        if side.low != side.high:
            log_p = density.log_p + power * sp.log(sign * (density.x - origin))
            found = measure(replace(density, log_p=log_p, support=side), points)
            total += np.where(found.error <= 1e-7 * found.mass, sign**power * found.mass, np.nan)
    return in_floats(origin, density.params)(*points.T), total
