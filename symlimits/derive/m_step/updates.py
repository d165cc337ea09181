"""The update of one parameter: the maximiser of Q with the others held."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import sympy as sp

from ...errors import SymlimitsError
from ...expressions import NotDifferentiable, Param, Tensor, Variable, derivative, fresh_indices
from ...expressions.budget import within_steps
from ...graph import Factor, Graph
from ...lowering import Program
from ...printing import Displayed, Equation, Notation, Steps, Timeless, new, partial, prose
from ..analogy import by_analogy
from ..energy import counted, energy_once
from ..results import F, Q
from .confirm import is_maximiser
from .kinks import kinks
from .normal_equations import solve_linear
from .scalar_equations import solve_covariance, solve_precision, solve_scalar, solve_simplex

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
_KINKED = "It jumps at the kinks of #2, so a fit searches those for the maximum, and not its root."
_NEEDS_A_MODE = "If the prior takes an entry of the result out of the domain, no maximum exists. "
_FLAT = "#2 does not depend on #1."
_AT_AN_EDGE = "#1 moves an edge of the density of #3, so no gradient of #2 finds its maximiser."


class Solved(NamedTuple):
    """How a closed form was found. `equation` is the array that it makes zero."""

    kind: str
    coupled: bool
    equation: sp.Expr
    curvature: sp.Expr | None


@dataclass(frozen=True, repr=False)
class Update(Displayed):
    """`expr` is the maximiser, or None without a closed form. `gradient` is ∂Q/∂θ, if known.

    Where a prior holds the parameter, both are those of Q plus the log prior over N.
    """

    _parameter: Param
    expr: sp.Expr | None
    gradient: sp.Expr | None
    _sentence: str  # with #1 for the parameter, #2 for what is maximised, and #3 for `_edge_of`
    _solved: Solved | None = None
    _has_prior: bool = False
    _edge_of: Variable | None = None

    @property
    def _objective(self) -> Notation:
        return F if self._has_prior else Q

    @property
    def _explanation(self) -> str:
        names = self._parameter.name, str(self._objective), getattr(self._edge_of, "name", "")
        return re.sub("#([123])", lambda place: names[int(place[1]) - 1], self._sentence)

    @property
    def closed_form(self) -> bool:
        return self.expr is not None

    @cached_property
    def steps(self) -> Steps:
        steps = [self._gradient_equation()] * (self.gradient is not None)
        parts = self._parameter, self._objective, Timeless(self._edge_of or self._parameter)
        steps.append(prose(self._sentence, *parts))
        return Steps([*steps, self._formula()] if self.closed_form else steps)

    def _gradient_equation(self) -> Any:
        name = partial(self._objective, self._parameter)
        return None if self.gradient is None else Equation(name, self.gradient)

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
        return Program.of_array(
            self.expr, f"The update of {self._parameter.name}.", self._parameter
        )


@lru_cache(maxsize=8192)
def update(graph: Graph, parameter: Param) -> Update:
    priors = graph.priors_on(parameter)
    factors = graph.using(parameter) + priors
    made = functools.partial(Update, parameter, _has_prior=bool(priors))
    try:
        found = by_analogy(_maximised, factors, parameter)
    except NotDifferentiable as error:
        return made(None, None, str(error))
    if found.edge_of is not None:
        return made(None, None, _AT_AN_EDGE, _edge_of=found.edge_of)
    if found.solved is not None:
        may_leave = parameter.prior is not None and parameter.domain in ("unit", "simplex")
        sentence = _NEEDS_A_MODE * may_leave + _HOW[found.solved.kind]
        return made(found.expr, found.gradient, sentence, found.solved)
    if found.is_flat:
        return made(None, found.gradient, _FLAT)
    return made(None, found.gradient, _KINKED if kinks(graph, (parameter,)) else _NUMERIC)


class _Found(NamedTuple):
    gradient: sp.Expr | None = None
    expr: sp.Expr | None = None
    solved: Solved | None = None
    is_flat: bool = False
    edge_of: Variable | None = None  # the node whose support the parameter moves


def _maximised(factors: Sequence[Factor], parameter: Param) -> _Found:
    for factor in factors:
        if parameter in factor.bounding:
            return _Found(edge_of=factor.node)
    at = fresh_indices(parameter.axes)
    gradients = {f: derivative(energy_once(f), parameter, at) for f in factors}
    equation = sp.Add(*(counted(factor, once) for factor, once in gradients.items()))
    gradient = Tensor(equation, *at)
    if len({factor.count for factor in factors}) == 1:  # a shared count, such as T - 1, drops out
        equation = sp.Add(*gradients.values())
    if equation == 0:
        return _Found(gradient, is_flat=True)
    for solver in _SOLVERS[parameter.domain]:
        solve = functools.partial(solver, equation, parameter, at)
        if solution := within_steps(solve, MOST_SOLVING_STEPS):
            kind, value, coupled, curvature = solution
            if is_maximiser(expr := Tensor(value, *at), parameter, factors):
                solved = Solved(kind, coupled, Tensor(equation, *at), curvature)
                return _Found(gradient, expr, solved)
    return _Found(gradient)
