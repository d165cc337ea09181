"""The update of one parameter: the maximiser of Q with the others held."""

import functools
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import sympy as sp

from ..errors import SymlimitsError
from ..expressions import NotDifferentiable, Param, Tensor, derivative, fresh_indices
from ..expressions.budget import within_steps
from ..graph import Graph
from ..lowering import Program
from ..printing import Displayed, Equation, Paragraph, Steps, new, partial
from .confirm import is_maximiser
from .energy import counted, energy_once
from .kinks import kinks
from .linear import solve_linear
from .results import Q
from .scalar import solve_covariance, solve_precision, solve_scalar, solve_simplex

_SOLVERS: dict[str, Any] = {
    "real": (solve_linear, solve_scalar),
    "positive": (solve_scalar,),
    "unit": (solve_scalar,),
    "simplex": (solve_simplex,),
    "spd": (solve_covariance, solve_precision),
}
_HOW = {
    "linear": "The gradient is linear in the parameter. Its normal equations give",
    "scalar": "Set to zero, that has one root in the parameter's domain:",
    "simplex": "Set it equal to a Lagrange multiplier, which the sum to 1 fixes:",
    "covariance": "Multiply by the matrix on both sides, and set the result to zero:",
    "precision": "The gradient is linear in the inverse of the matrix. Set to zero, it gives",
}
MOST_SOLVING_STEPS = 30_000
_NUMERIC = "No closed form was found for its root, so a fit ascends this gradient."
_KINKED = "It jumps at the kinks of Q, so a fit searches those for the maximum, and not its root."


class Solved(NamedTuple):
    """How a closed form was found. `equation` is the array that it makes zero."""

    kind: str
    coupled: bool
    equation: sp.Expr
    curvature: sp.Expr | None


@dataclass(frozen=True, repr=False)
class Update(Displayed):
    """`expr` is the maximiser, or None without a closed form. `gradient` is ∂Q/∂θ, if known."""

    _parameter: Param
    expr: sp.Expr | None
    gradient: sp.Expr | None
    _explanation: str
    _solved: Solved | None = None

    @property
    def closed_form(self) -> bool:
        return self.expr is not None

    @cached_property
    def steps(self) -> Steps:
        steps = [self._gradient_equation()] * (self.gradient is not None)
        steps.append(Paragraph(self._explanation))
        return Steps([*steps, self._formula()] if self.closed_form else steps)

    def _gradient_equation(self) -> Any:
        return (
            None if self.gradient is None else Equation(partial(Q, self._parameter), self.gradient)
        )

    def _formula(self) -> Any:
        if self.expr is not None:
            return Equation(new(self._parameter), self.expr)
        if self.gradient is None:
            raise SymlimitsError(self._explanation)
        return self._gradient_equation()

    def _blocks(self) -> list[Any]:
        return [self._formula()] if self.closed_form else list(self.steps)

    def _require_closed_form(self) -> None:
        if self.expr is None:
            name = self._parameter.name
            raise SymlimitsError(
                f"The update of {name!r} has no closed form to export. "
                f"Leave it out with m_step(fixed=[{name!r}]), or export its .gradient."
            )

    def _program(self) -> Program:
        self._require_closed_form()
        return Program.of_array(self.expr, f"The update of {self._parameter.name}.")


@lru_cache(maxsize=8192)
def update(graph: Graph, parameter: Param) -> Update:
    factors = graph.using(parameter)
    if moved := [factor.node.name for factor in factors if parameter in factor.bounding]:
        reason = f"{parameter.name} moves an edge of the density of {moved[0]}, so no gradient of Q"
        return Update(parameter, None, None, reason + " finds its maximiser.")
    at = fresh_indices(parameter.axes)
    try:
        gradients = {f: derivative(energy_once(f), parameter, at) for f in factors}
    except NotDifferentiable as error:
        return Update(parameter, None, None, str(error))
    equation = sp.Add(*(counted(factor, once) for factor, once in gradients.items()))
    gradient = Tensor(equation, *at)
    if len({factor.count for factor in factors}) == 1:  # a shared count, such as T - 1, drops out
        equation = sp.Add(*gradients.values())
    if equation == 0:
        return Update(parameter, None, gradient, f"Q does not depend on {parameter.name}.")
    for solver in _SOLVERS[parameter.domain]:
        if solution := within_steps(
            functools.partial(solver, equation, parameter, at), MOST_SOLVING_STEPS
        ):
            kind, value, coupled, curvature = solution
            if is_maximiser(expr := Tensor(value, *at), parameter, factors):
                solved = Solved(kind, coupled, Tensor(equation, *at), curvature)
                return Update(parameter, expr, gradient, _HOW[kind], solved)
    return Update(parameter, None, gradient, _KINKED if kinks(graph, (parameter,)) else _NUMERIC)
