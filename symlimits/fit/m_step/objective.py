"""Q and its derivatives as functions of some parameters, with q held."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
import sympy as sp

from ... import derive
from ...derive.expectations.rules import ExpectationRule, resolved
from ...expressions import (
    Expect,
    NotDifferentiable,
    Param,
    RandomSlot,
    Scope,
    gradient,
    holds,
    variables,
)
from ...expressions.budget import within_steps
from ...graph import Factor, Graph, Node
from ...lowering import Compiled, Statistic, Values, in_statistics, statistics_in
from ..data.dataset import add_each
from ..expectations.posterior import ScopePosterior, ScopePosteriors
from .hessian import DIRECTIONS, direction, with_hessian_products, with_whole_residuals

_MOST_STEPS = 60_000  # of deriving a Hessian: about a second
_MOST_ENTRIES = 2**22  # of an array over states, points, units and directions


class HeldPosterior(Protocol):
    """The q of an E-step, for quantities that its statistics do not determine."""

    @property
    def counts(self) -> Mapping[Scope, float]: ...

    @property
    def is_cheap(self) -> bool:
        """Whether a new q costs no more than a gradient, so that a long M-step does not pay."""

    def surrogate(self, factors: list[Factor]) -> sp.Expr | None: ...

    def follows(self, node: Node) -> bool:
        """Whether the next q keeps up with a linear map of this latent."""

    def fold(
        self, task: Callable[[ScopePosteriors], Any], merge: Callable[[Any, Any], Any]
    ) -> Any: ...


@dataclass(frozen=True)
class KeptPosterior:
    """A q that no engine stands behind: a first guess."""

    q_by_scope: ScopePosteriors
    is_cheap = False

    @property
    def counts(self) -> Mapping[Scope, float]:
        return {scope: scope_q.count for scope, scope_q in self.q_by_scope.items()}

    def surrogate(self, factors: list[Factor]) -> None:
        return None

    def follows(self, node: Node) -> bool:
        return False

    def fold(self, task: Callable[[ScopePosteriors], Any], merge: Callable[[Any, Any], Any]) -> Any:
        return task(self.q_by_scope)


@dataclass(frozen=True)
class Objective:
    """The terms of Q and of the log priors that hold the parameters.

    `closed` ones are written in statistics, and `open` ones need q itself, scope by scope.
    """

    params: tuple[Param, ...]
    closed: sp.Expr
    open: tuple[tuple[Scope, sp.Expr], ...]

    def map(self, rewrite: Callable[[sp.Expr], sp.Expr]) -> "Objective":
        terms = tuple((scope, rewrite(expr)) for scope, expr in self.open)
        return replace(self, closed=rewrite(self.closed), open=terms)

    def __call__(self, values: Values, held: HeldPosterior) -> tuple[float, dict[str, Any]]:
        value, *gradients = self._total(_value_and_gradients, values, held)
        return float(value), self._by_name(gradients)

    def hessian_times(
        self, values: Values, held: HeldPosterior, directions: Mapping[str, np.ndarray], units: int
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The gradients, and their changes along directions that lie on a first axis.

        `units` is about the number of terms that one state and point has.
        """
        task = partial(_products, [directions[p.name] for p in self.params], units)
        results = self._total(task, values, held)
        return self._by_name(results[: len(self.params)]), self._by_name(
            results[len(self.params) :]
        )

    def _by_name(self, arrays: Sequence[Any]) -> dict[str, Any]:
        return {p.name: np.asarray(a) for p, a in zip(self.params, arrays, strict=True)}

    def _total(self, task: Any, values: Values, held: HeldPosterior) -> list[Any]:
        results = task(self.closed, self.params, values, None)
        if self.open:
            over_chunk = partial(_open_part, task, self, values, held.counts, len(results))
            results = add_each(results, held.fold(over_chunk, add_each))
        return results


@lru_cache(maxsize=256)
def objective(graph: Graph, params: tuple[Param, ...], bound: sp.Expr | None = None) -> Objective:
    """`bound` is an engine's stand-in for Q, in the arrays of its posteriors."""
    if bound is None:
        return objective_of(factors_with(graph, *params), params)
    closed = objective_of(tuple(graph.priors_on(*params)), params).closed
    by_scope: dict[Scope, sp.Expr] = {}
    for term in filter(holds(*params), sp.Add.make_args(bound)):
        if scopes := {expect.scope for expect in term.atoms(Expect)}:
            (scope,) = scopes
            by_scope[scope] = by_scope.get(scope, 0) + term
        else:
            closed += term
    return Objective(params, closed, tuple(by_scope.items()))


def factors_with(graph: Graph, *params: Param) -> tuple[Factor, ...]:
    """All that the M-step of these parameters maximises: factors of nodes, and then priors."""
    return (*graph.using(*params), *graph.priors_on(*params))


@lru_cache(maxsize=256)
def objective_of(
    factors: tuple[Factor, ...],
    params: tuple[Param, ...],
    measured: Collection[Statistic] | None = None,
) -> Objective:
    """A term that needs a statistic which is not among the `measured` ones is open too."""
    closed, by_scope = [], dict[Scope, sp.Expr]()
    for term in filter(holds(*params), sp.Add.make_args(derive.inner_energy(factors))):
        needed = statistics_in(in_statistics(term))
        if any(s.is_open or (measured is not None and s not in measured) for s in needed):
            (scope,) = {expect.scope for expect in term.atoms(Expect)}
            by_scope[scope] = by_scope.get(scope, 0) + term
        else:
            closed.append(in_statistics(term))
    return Objective(params, sp.Add(*closed), tuple(by_scope.items()))


def _open_part(
    task: Any,
    energy: Objective,
    values: Values,
    counts: Mapping[Scope, float],
    length: int,
    q_by_scope: ScopePosteriors,
) -> list[Any]:
    total: list[Any] = [0.0] * length
    for scope, expr in energy.open:
        if (scope_q := q_by_scope[scope]).count:
            results = task(
                resolved(expr, scope_q.rule), energy.params, scope_q.within(values), scope_q
            )
            total = add_each(total, [scope_q.count / counts[scope] * result for result in results])
    return total


@lru_cache(maxsize=1024)
def _gradients(expr: sp.Expr, params: tuple[Param, ...]) -> list[sp.Expr]:
    """They are taken after q is applied: under a Gaussian, |x| has no kink left."""
    expr = with_whole_residuals(expr, params)
    return [gradient(expr, parameter) for parameter in params]


@lru_cache(maxsize=1024)
def _first_order(expr: sp.Expr, params: tuple[Param, ...]) -> Compiled:
    return Compiled([with_whole_residuals(expr, params), *_gradients(expr, params)])


@lru_cache(maxsize=1024)
def _second_order(expr: sp.Expr, params: tuple[Param, ...]) -> Compiled | None:
    build = partial(with_hessian_products, _gradients(expr, params), params)
    return within_steps(build, _MOST_STEPS)


def _value_and_gradients(
    expr: sp.Expr, params: tuple[Param, ...], values: Values, scope_q: ScopePosterior | None
) -> list[Any]:
    return _first_order(expr, params)(values)


def _products(
    directions: Sequence[np.ndarray],
    units: int,
    expr: sp.Expr,
    params: tuple[Param, ...],
    values: Values,
    scope_q: ScopePosterior | None,
) -> list[Any]:
    """A few directions at a time, so that memory stays flat."""
    if (code := _second_order(expr, params)) is None:
        raise NotDifferentiable("The second derivative is too long.")
    entries = max(math.prod(array.shape[1:]) for array in directions)
    if scope_q is not None:
        slots = (values[v.key] for v in variables(expr) if isinstance(v, RandomSlot))
        entries = max(entries, scope_q.weights.size * units, *(np.size(a) * 4 for a in slots))
    batch, batches = max(1, _MOST_ENTRIES // entries), []
    for start in range(0, len(directions[0]), batch):
        some = [array[start : start + batch] for array in directions]
        given = {direction(p).key: array for p, array in zip(params, some, strict=True)}
        results = code({**values, **given, DIRECTIONS.key: len(some[0])})
        batches.append(results[-len(params) :])
    gradients = results[-2 * len(params) : -len(params)]
    return [*gradients, *map(np.concatenate, zip(*batches, strict=True))]


def entries_per_point(held: HeldPosterior) -> float:
    """The most that an array of q has, which its states or quadrature nodes decide."""
    return held.fold(_entries_per_point, max)


def _entries_per_point(q_by_scope: ScopePosteriors) -> float:
    return max(
        array.size / max(array.shape[1], 1)
        for scope_q in q_by_scope.values()
        for array in (np.atleast_2d(scope_q.weights), *scope_q.values.values())
        if isinstance(array, np.ndarray) and array.ndim > 1
    )


def rules_of(held: HeldPosterior) -> set[tuple[Scope, ExpectationRule]]:
    return held.fold(_rules, set.union)


def _rules(q_by_scope: ScopePosteriors) -> set[tuple[Scope, ExpectationRule]]:
    return {(scope, scope_q.rule) for scope, scope_q in q_by_scope.items()}
