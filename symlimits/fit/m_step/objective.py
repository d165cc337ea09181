"""Q and its derivatives as functions of some parameters, with q held."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import sympy as sp

from ... import derive
from ...derive.expectations.rules import resolved
from ...expressions import Expect, Param, Scope, holds
from ...graph import Factor, Graph, Node
from ...lowering import Compiled, Values, in_statistics, statistics_in
from ..data.dataset import Merge, add_each
from ..expectations.posterior import ScopePosterior, ScopePosteriors
from .hessian import gradients_of, with_whole_residuals

# From a term of Q, its parameters, the values and its q: arrays that add up over all terms.
_Task = Callable[[sp.Expr, tuple[Param, ...], Values, ScopePosterior | None], list[Any]]


class HeldPosterior(Protocol):
    """The q of an E-step, for quantities that its statistics do not determine."""

    @property
    def counts(self) -> Mapping[Scope, float]: ...

    @property
    def is_cheap(self) -> bool:
        """Whether a new q costs no more than a gradient, so that a long M-step does not pay."""
        return False

    def surrogate(self, factors: list[Factor]) -> sp.Expr | None:
        """What F has in the place of these factors' share of Q, if that is only a bound."""
        return None

    def follows(self, node: Node) -> bool:
        """Whether the next q keeps up with a linear map of this latent."""
        return False

    def fold(self, task: Callable[[ScopePosteriors], Any], merge: Merge) -> Any: ...


@dataclass(frozen=True)
class KeptPosterior(HeldPosterior):
    """A q that no engine stands behind: a first guess."""

    q_by_scope: ScopePosteriors

    @property
    def counts(self) -> Mapping[Scope, float]:
        return {scope: scope_q.count for scope, scope_q in self.q_by_scope.items()}

    def fold(self, task: Callable[[ScopePosteriors], Any], merge: Merge) -> Any:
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
        return Objective(self.params, rewrite(self.closed), terms)

    def __call__(self, values: Values, held: HeldPosterior) -> tuple[float, dict[str, Any]]:
        value, *gradients = self.total(_value_and_gradients, values, held)
        pairs = zip(self.params, gradients, strict=True)
        return float(value), {parameter.name: np.asarray(own) for parameter, own in pairs}

    def total(self, task: _Task, values: Values, held: HeldPosterior) -> list[Any]:
        """The task's results, summed over all terms. The open ones take a pass over the chunks."""
        closed = task(self.closed, self.params, values, None)
        counts, zeros = held.counts, [0.0] * len(closed)

        def share(chunk: ScopePosteriors) -> list[Any]:
            total = zeros
            for scope, expr in self.open:
                if (q := chunk[scope]).count:
                    results = task(resolved(expr, q.rule), self.params, q.within(values), q)
                    total = add_each(total, [q.count / counts[scope] * own for own in results])
            return total

        return add_each(closed, held.fold(share, add_each)) if self.open else closed


def factors_with(graph: Graph, *params: Param) -> tuple[Factor, ...]:
    """All that the M-step of these parameters maximises: factors of nodes, and then priors."""
    return (*graph.using(*params), *graph.priors_on(*params))


@lru_cache(maxsize=256)
def objective(graph: Graph, params: tuple[Param, ...], bound: sp.Expr | None = None) -> Objective:
    """`bound` is an engine's stand-in for Q, in the arrays of its posteriors."""
    if bound is None:
        return objective_of(factors_with(graph, *params), params)
    priors = objective_of(tuple(graph.priors_on(*params)), params).closed
    return _split(params, [priors, *sp.Add.make_args(bound)], lambda term: term.has(Expect))


@lru_cache(maxsize=256)
def objective_of(
    factors: tuple[Factor, ...], params: tuple[Param, ...], measured: Collection | None = None
) -> Objective:
    """A term that needs a statistic which is not among the `measured` ones is open too."""

    def is_open(term: sp.Expr) -> bool:
        needed = statistics_in(in_statistics(term))
        return any(s.is_open or (measured is not None and s not in measured) for s in needed)

    return _split(params, sp.Add.make_args(derive.inner_energy(factors)), is_open)


def _split(params: tuple[Param, ...], terms: Iterable[sp.Expr], is_open: Callable) -> Objective:
    closed, by_scope = [], dict[Scope, sp.Expr]()
    for term in filter(holds(*params), terms):
        if is_open(term):
            (scope,) = {expect.scope for expect in term.atoms(Expect)}
            by_scope[scope] = by_scope.get(scope, 0) + term
        else:
            closed.append(in_statistics(term))
    return Objective(params, sp.Add(*closed), tuple(by_scope.items()))


@lru_cache(maxsize=1024)
def _first_order(expr: sp.Expr, params: tuple[Param, ...]) -> Compiled:
    return Compiled([with_whole_residuals(expr, params), *gradients_of(expr, params)])


def _value_and_gradients(expr: sp.Expr, params: tuple, values: Values, q: object) -> list[Any]:
    return _first_order(expr, params)(values)
