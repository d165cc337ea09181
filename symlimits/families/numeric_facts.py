"""The entropy, the mean and the variance of a user's density, by quadrature or summation."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions.precision import mp
from ..lowering import Lowerer, Value
from ..lowering.backends import FIT
from ..lowering.runtime.quadrature import at_each_entry
from .analysis import Analysis
from .analysis.density import Density
from .analysis.evaluate import in_floats
from .analysis.measure import measure, measure_precisely, totals
from .entropy_node import EntropySource, NumericFunction
from .templates import Template


@dataclass(frozen=True)
class QuadratureEntropy(EntropySource):
    name: str
    density: Density
    guess: sp.Expr | None = None

    @property
    def domains(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.density.domains

    def definition(self, variable: str, *args: sp.Expr) -> sp.Expr:
        density, x = self.density, sp.Symbol(variable, real=True)
        values = {density.x: x, **dict(zip(density.params, args, strict=True))}
        parts = (density.log_p, density.support.low, density.support.high)
        log_p, low, high = (part.xreplace(values) for part in parts)
        over = sp.Sum if density.support.discrete else sp.Integral
        return -over(sp.exp(log_p) * log_p, (x, low, high))

    def number(self, values: tuple[Any, ...], digits: int) -> Any:
        found = measure_precisely(self.density, values, digits)
        sure = abs(found.mass - 1) < 1e-7 and found.error < 10.0 ** (5 - digits)
        return found.entropy if sure else mp.nan

    def lower(self, lowerer: Lowerer, args: tuple[sp.Expr, ...]) -> Value:
        if all(arg.is_number for arg in args):
            if not (value := self(*args).evalf(17)).is_Number:
                raise SymlimitsError(f"Quadrature finds no value for {self(*args)}.")
            return lowerer.lower(sp.Rational(value))
        if "quadrature" not in lowerer.backend.files:
            raise SymlimitsError(
                f"The entropy of {self.name} is known by quadrature only, which exports to numpy "
                "and mpmath. For another backend, fix its shape parameters or give `entropy=`."
            )
        add_up, parts = totals(self.density, lambda *f: _Code(Template(*f).code(lowerer)))
        arguments = f"{lowerer.helper(add_up.__name__)}, {lowerer.block.emit(repr(parts))}"
        template = f"{lowerer.helper('quadrature_entropy')}({arguments}{', {}' * len(args)})"
        return lowerer.combine(template, *map(lowerer.lower, args))


class _Code(str):
    """Source text, which has no quotes around it in the `repr` of a tuple."""

    def __repr__(self) -> str:
        return str(self)


class NumericMoment(NumericFunction):
    """The mean, for `orders` (1,), or the variance, for (2,), of the density that is its source."""

    is_number = False

    def _lower(self, lowerer: Lowerer) -> Value:
        if lowerer.backend is not FIT:
            raise SymlimitsError("The moments of your own family are numeric, and do not export.")
        at_rows = partial(_moment, self.source, self.orders[0])
        return lowerer.apply(lowerer.bind("moment", partial(at_each_entry, at_rows)), *self.args)


def numeric_moments(analysis: Analysis) -> tuple[Template, Template] | tuple[None, None]:
    """A family's `mean` and `variance`. Only its shape parameters need any quadrature."""
    standard, params = analysis.standard, analysis.density.params
    if standard.density.support.periodic:
        return None, None
    shape = standard.density
    mean, variance = (NumericMoment.of(shape, (order,), shape.params) for order in (1, 2))
    mean, variance = standard.location + standard.scale * mean, standard.scale**2 * variance
    return Template(mean, params), Template(variance, params)


def _moment(density: Density, order: int, points: np.ndarray) -> np.ndarray:
    """The moment at each row of parameters. It is NaN where the integral does not converge."""
    origin, mean = _about_an_end(density, points, 1)
    return origin + mean if order == 1 else _about_an_end(density, points, 2)[1] - mean**2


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
