"""The update of one parameter: the maximiser of Q with the others held."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import sympy as sp

from ...errors import SymlimitsError
from ...expressions import (
    Expect,
    NotDifferentiable,
    Param,
    Slot,
    Tensor,
    Total,
    Variable,
    derivative,
    differential,
    elementwise,
    fresh_indices,
    holds,
    multiply_out,
    put_in,
    separate,
    split_logs,
    variables,
)
from ...expressions.budget import within_steps
from ...expressions.rewrite import logarithm
from ...graph import Factor, Graph
from ...lowering import Program
from ...printing import Displayed, Equation, Notation, Steps, Timeless, new, partial, prose
from ..analogy import by_analogy
from ..energy import counted, energy_once
from ..results import F, Q
from .confirm import is_maximiser
from .kinks import kinks
from .normal_equations import Solution, solve_linear
from .scalar_equations import (
    Substitution,
    solve_covariance,
    solve_precision,
    solve_scalar,
    solve_simplex,
)

_HOW = {
    "linear": "The gradient is linear in the parameter. Its normal equations give",
    "least norm": "The gradient is linear. The shortest solution of its normal equations is",
    "scalar": "Of its roots in the parameter's domain, this one maximises #2:",
    "angle": "It has two roots on the circle, and this one maximises #2:",
    "quadratic": "Set to zero, that is a quadratic equation with one positive root:",
    "clipped": "It changes sign once. If that is outside the domain, the maximum is at the edge:",
    "threshold": "It falls, and jumps at one point. If it passes zero there, that is the maximum:",
    "root": "It changes sign once at most, so the maximum is its root, or else at the edge:",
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


@dataclass(frozen=True, repr=False)
class Update(Displayed):
    """`expr` is the maximiser, or None without a closed form. `gradient` is ∂Q/∂θ, if known.

    Where a prior holds the parameter, both are those of Q plus the log prior over N.
    """

    _parameter: Param
    expr: sp.Expr | None
    gradient: sp.Expr | None
    _sentence: str  # with #1 for the parameter, #2 for what is maximised, and #3 for `_edge_of`
    _solved: Solution | None = None
    _equation: sp.Expr | None = None  # the array that the closed form makes zero
    _has_prior: bool = False
    _edge_of: Variable | None = None

    @property
    def _objective(self) -> Notation:
        return F if self._has_prior else Q

    @property
    def _explanation(self) -> str:
        names = self._parameter.name, str(self._objective), getattr(self._edge_of, "name", "")
        return str(prose(self._sentence, *names))

    @property
    def closed_form(self) -> bool:
        return self.expr is not None

    @cached_property
    def steps(self) -> Steps:
        steps = [] if self.gradient is None else [self._gradient_equation()]
        parts = self._parameter, self._objective, Timeless(self._edge_of or self._parameter)
        steps.append(prose(self._sentence, *parts))
        return Steps([*steps, self._formula()] if self.closed_form else steps)

    def _gradient_equation(self) -> Any:
        return Equation(partial(self._objective, self._parameter), self.gradient)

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
        parameter = self._parameter
        return Program.of_array(self.expr, f"The update of {parameter.name}.", parameter)


@lru_cache(maxsize=8192)
def update(graph: Graph, parameter: Param) -> Update:
    priors = graph.priors_on(parameter)
    try:
        found = _maximised(parameter, *graph.using(parameter), *priors)
    except NotDifferentiable as error:
        found = Update(parameter, None, None, str(error))
    sentence = found._sentence
    if sentence == _NUMERIC and kinks(graph, (parameter,)):
        sentence = _KINKED
    elif found.closed_form and parameter.prior and parameter.domain in ("unit", "simplex"):
        sentence = _NEEDS_A_MODE + sentence
    return replace(found, _sentence=sentence, _has_prior=bool(priors))


@by_analogy
def _maximised(parameter: Param, *factors: Factor) -> Update:
    for factor in factors:
        if parameter in factor.bounding:
            return Update(parameter, None, None, _AT_AN_EDGE, _edge_of=factor.node)
    at = fresh_indices(parameter.axes)
    gradients = {f: derivative(energy_once(f), parameter, at) for f in factors}
    equation = sp.Add(*(counted(factor, once) for factor, once in gradients.items()))
    gradient = Tensor(equation, *at)
    if len({factor.count for factor in factors}) == 1:  # a shared count, such as T - 1, drops out
        equation = sp.Add(*gradients.values())
    if equation == 0:
        return Update(parameter, None, gradient, _FLAT)
    concave = functools.partial(_is_concave, factors, parameter)
    scalar = functools.partial(solve_scalar, is_concave=concave)
    solvers: dict[str, Any] = {
        "real": (solve_linear, functools.partial(solve_linear, least_norm=True), scalar),
        "simplex": (solve_simplex,),
        "spd": (solve_covariance, solve_precision),
    }
    for solver in solvers.get(parameter.domain, [scalar]):
        solve = functools.partial(solver, equation, parameter, at)
        found = within_steps(solve, MOST_SOLVING_STEPS)
        if found and is_maximiser(expr := Tensor(found.value, *at), parameter, factors):
            return Update(parameter, expr, gradient, _HOW[found.kind], found, Tensor(equation, *at))
    return Update(parameter, None, gradient, _NUMERIC)


def _is_concave(factors: Sequence[Factor], parameter: Param, substitution: Substitution) -> bool:
    """Whether each log density is concave in the function of the parameter that is solved for.

    A second derivative that is free of the node equals its own mean, which is minus the Fisher
    information. So it need not be signed, as ψ'(a + b) - ψ'(a) could not be.
    """
    u = Slot("unknown", parameter.shape, substitution.domain)
    value = {parameter: elementwise(substitution.inverse, u)}
    for factor in factors:
        for _, _, x, arguments in factor.cases:
            curvature = split_logs(put_in(sp.S(factor.family.log_density(x, *arguments)), value))
            for _ in range(2):
                curvature = multiply_out(differential(curvature, u, lambda entry: sp.S.One))
            is_information = factor.node != parameter and factor.node not in variables(curvature)
            if not (is_information or curvature.is_nonpositive):
                return False
    return True


@lru_cache(maxsize=256)
def update_on_bound(bound: sp.Expr, parameter: Param) -> sp.Expr | None:
    """An update that raises `bound`, a stand-in for Q with the parameter in logarithms of sums.

    Jensen's inequality takes such a logarithm apart, with each term's share held at the present
    parameter. For a Poisson rate W z, that gives the multiplicative update.
    """
    present, terms = {parameter: Slot("present", parameter.shape, parameter.domain)}, []
    for indices, inner, outer in separate(bound, holds(parameter)):
        if isinstance(inner, Expect):
            weight, log = inner.body.as_independent(parameter, as_Add=False)
            parts = separate(log.args[0], holds(parameter)) if isinstance(log, sp.log) else []
            signed = (outer * weight).is_nonnegative, (outer * weight).is_nonpositive
            if not (parts and any(signed) and all((a * b).is_nonnegative for _, a, b in parts)):
                return None
            shares = (Total(put_in(a, present) * logarithm(a) * b, *at) for at, a, b in parts)
            tangent = sp.Add(*shares) if signed[0] else log.args[0]  # -log lies above its tangent
            inner = Expect(weight * tangent / put_in(log.args[0], present), inner.scope)
        terms.append(Total(inner * outer, *indices))
    at = fresh_indices(parameter.axes)
    solver = solve_simplex if parameter.domain == "simplex" else solve_scalar
    gradient = derivative(sp.Add(*terms), parameter, at)
    found = within_steps(lambda: solver(gradient, parameter, at), MOST_SOLVING_STEPS)
    return found and put_in(Tensor(found.value, *at), {present[parameter]: parameter})
