"""The entropy of a user's density, by quadrature or summation."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from ..errors import SymlimitsError
from ..expressions.precision import mp
from ..lowering import Lowerer, Value
from .analysis.density import Density
from .analysis.measure import measure_precisely, totals
from .entropy_node import EntropySource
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
            return lowerer.lower(self._constant(args))
        if "quadrature" not in lowerer.backend.files:
            raise SymlimitsError(
                f"The entropy of {self.name} is known by quadrature only, which exports to numpy "
                "and mpmath. For another backend, fix its shape parameters or give `entropy=`."
            )
        add_up, parts = totals(self.density, lambda *f: _Code(Template(*f).code(lowerer)))
        arguments = f"{lowerer.helper(add_up.__name__)}, {lowerer.block.emit(repr(parts))}"
        template = f"{lowerer.helper('quadrature_entropy')}({arguments}{', {}' * len(args)})"
        return lowerer.combine(template, *map(lowerer.lower, args))

    def _constant(self, args: tuple[sp.Expr, ...]) -> sp.Expr:
        value = self(*args).evalf(17)
        if not value.is_Number:
            raise SymlimitsError(f"Quadrature finds no value for {self(*args)}.")
        return sp.Rational(value)


class _Code(str):
    def __repr__(self) -> str:
        return str(self)
