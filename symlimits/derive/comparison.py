"""Whether two formulas are equal: by a proof, or by numbers at which they differ."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import (
    Dim,
    Expect,
    InArguments,
    Inverse,
    LogSumExp,
    Param,
    Product,
    Scope,
    Tensor,
    Total,
    Updated,
    broadcast,
    canonical_order,
    choices,
    free_indices,
    fresh,
    holds,
    is_random,
    map_children,
    multiply_out,
    separate,
    variables,
)
from ..expressions.budget import within_steps
from ..expressions.rewrite import logarithm
from ..graph.probes import INPUT_DOMAINS, random_values, small_sizes
from ..lowering import COUNT, WEIGHTS, Statistic, evaluate, in_statistics, to_numpy
from ..printing import Displayed, Equation, Paragraph, word
from .limits.constancy import canonical, is_zero

_MOST_STEPS, _DRAWS, _POINTS = 200_000, 12, 16
_CLEAR = 1e-6  # a smaller relative difference may be rounding


@dataclass(frozen=True)
class Disagreement:
    """Arguments at which two formulas differ, as `to_numpy` takes them, and both `values`."""

    params: dict[str, Any]
    dims: dict[str, int]
    statistics: dict[str, Any]
    values: tuple[Any, Any]


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """`equal` is True by proof, False by `witness`, and None if neither was found."""

    equal: bool | None
    difference: sp.Expr
    witness: Disagreement | None = None

    def _blocks(self) -> list[Any]:
        if self.equal:
            return [Paragraph("Equal: their difference reduces to 0.")]
        verdict = "Undecided: no proof was found, and no numbers at which they differ."
        if self.witness is not None:
            left, right = map(np.ravel, np.broadcast_arrays(*self.witness.values))
            at = np.argmax(abs(left - right))
            verdict = f"Not equal: at the witness they are {left[at]:.7g} and {right[at]:.7g}."
        return [Paragraph(verdict), Equation(word("difference"), self.difference)]


def compare(a: Any, b: Any) -> Comparison:
    """Whether two expressions or results are equal, for all sizes, parameters, data and q."""
    sides = [_expression(a), _expression(b)]
    sides = [side.args[1] if isinstance(side, InArguments) else side for side in sides]
    indices, (left, right) = broadcast(sides)
    labels = [variable.label for variable in variables(left) | variables(right)]
    if twice := sorted(label for label in labels if labels.count(label) > 1):
        raise SymlimitsError(
            f"The two sides mean different things by {twice[0]!r}. "
            "Write yours in net.params, net.nodes and net.dims."
        )
    reduced = within_steps(lambda: canonical(_unfolded(canonical(left - right))), _MOST_STEPS)
    if reduced is not None and is_zero(reduced):
        return Comparison(True, sp.S.Zero)
    forms = (left - right, reduced or left - right)
    difference = Tensor(min(forms, key=sp.count_ops), *indices)
    witness = next(_disagreements(Tensor(left, *indices), Tensor(right, *indices)), None)
    return Comparison(None if witness is None else False, difference, witness)


def _expression(value: Any) -> Any:
    if not isinstance(value, Displayed):
        return value
    if (expr := getattr(value, "expr", getattr(value, "entropy", None))) is None:
        raise SymlimitsError(
            "compare needs one formula on each side, and this result has none or several. "
            "Pick one, as in m_step()[name], or compare an update's .gradient."
        )
    return expr


def _unfolded(expr: sp.Expr) -> sp.Expr:
    """Bottom up: each mean is one of a monomial, and what has two spellings gets one."""
    expr = map_children(expr, _unfolded) if expr.args else expr
    if isinstance(expr, Updated):
        return expr.value
    if isinstance(expr, Expect):
        return _of_monomials(expr.body, expr.scope)
    if isinstance(expr, sp.exp):
        return sp.Mul(*map(sp.exp, sp.Add.make_args(multiply_out(expr.args[0]))))
    if not isinstance(expr, Total | LogSumExp | Product | Inverse):
        return expr
    bound, body = expr.open()
    if isinstance(expr, LogSumExp):
        return sp.log(Total(_unfolded(sp.exp(body)), *bound))
    if isinstance(expr, Product):
        return _unfolded(sp.exp(logarithm(expr))) if expr.is_positive else expr
    if isinstance(expr, Total):  # the square of a sum within it is a double sum
        return sp.Add(*(term.total() for term in separate(expr, holds(*variables(expr)))))
    # A matrix is scaled so that its first term has the coefficient 1.
    terms = {}
    for term in sp.Add.make_args(body):
        scale = sp.Mul(*(f for f in sp.Mul.make_args(term) if free_indices(f).isdisjoint(bound)))
        terms[Tensor(term / scale, *bound)] = scale
    scale = terms[min(terms, key=canonical_order)]
    if not (scale.is_positive or scale.is_negative):
        return expr
    return Inverse(multiply_out(body / scale), *bound, *expr.outer) / scale


def _of_monomials(body: sp.Expr, scope: Scope, done: tuple = ()) -> sp.Expr:
    """The mean, by the states of each categorical node: f(μ[c]) = Σ_k [c = k] f(μ_k)."""
    for choice in [choice for choice in choices(body) if choice not in done][:1]:
        state = fresh(choice.variable.states)
        within = choice.indicator(state) * canonical(choice.in_state(body, state))
        return Total(_of_monomials(within, scope, (*done, choice)), state)
    terms = []
    for indices, inner, outer in separate(body, is_random):
        shared = all(variable.shared for variable in variables(inner) if variable.random)
        terms.append(Total(outer * Expect(inner, Scope.SHARED if shared else scope), *indices))
    return sp.Add(*terms)


def _disagreements(*sides: sp.Expr) -> Iterator[Disagreement]:
    """At random parameters, with the statistics of a random q on random data."""
    rng, sizes = np.random.default_rng(0), small_sizes(*sides)
    used = frozenset().union(*map(variables, sides))
    needed = frozenset().union(*(variables(in_statistics(side, False)) for side in sides))
    functions = list(map(to_numpy, sides))
    for spread, inputs in ((s, domain) for s in (1.0, 1.0, 8.0) for domain in INPUT_DOMAINS):
        q = random_values(rng, used, sizes, (_DRAWS, _POINTS), spread, inputs)
        for variable in (variable for variable in used if variable.random):
            if variable.shared:  # it is the same for all points, and the data for all draws
                q[variable.key] = q[variable.key][:, :1]
            elif getattr(variable, "observed", hasattr(variable, "per_step")):
                q[variable.key] = q[variable.key][:1]
        q |= {WEIGHTS.key: np.ones((_DRAWS, _POINTS)), COUNT.key: _DRAWS * _POINTS}
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            given = {v: _value(v, q) for v in needed if not isinstance(v, Dim)}
            params = {v.label: x for v, x in given.items() if isinstance(v, Param)}
            statistics = {v.label: x for v, x in given.items() if not isinstance(v, Param)}
            left, right = (function(**params, **sizes, **statistics) for function in functions)
            if np.any(abs(left - right) > _CLEAR * (1 + abs(left) + abs(right))):
                yield Disagreement(params, sizes, statistics, (left, right))


def _value(variable: Any, q: dict[str, Any]) -> Any:
    """A statistic is measured on q. A node that stands outside all means has one of its draws."""
    if not isinstance(variable, Statistic):
        return q[variable.key][0, 0] if variable.random else q[variable.key]
    at, (weight, *features) = broadcast([variable.weight, *variable.features])
    if len(features) == 2:
        features = [f - Expect(weight * f) / Expect(weight) for f in features]
    mean = Expect(sp.Mul(weight, *features)) / (Expect(weight) if features else 1)
    return evaluate(Tensor(mean, *at), q)
