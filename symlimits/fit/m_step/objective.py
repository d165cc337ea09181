"""Q and its derivatives as functions of some parameters, with q held."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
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
from .hessian import gradients_of, hessian_products, with_whole_residuals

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
        value, *gradients = self._total(_value_and_gradients, values, held)
        return float(value), self._by_name(gradients)

    def hessian_times(
        self, values: Values, held: HeldPosterior, directions: Mapping[str, np.ndarray], units: int
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The gradients, and their changes along directions that lie on a first axis.

        `units` is about the number of terms that one state and point has.
        """
        task = partial(hessian_products, [directions[p.name] for p in self.params], units)
        results, count = self._total(task, values, held), len(self.params)
        return self._by_name(results[:count]), self._by_name(results[count:])

    def _by_name(self, arrays: list[Any]) -> dict[str, Any]:
        return {p.name: np.asarray(a) for p, a in zip(self.params, arrays, strict=True)}

    def _total(self, task: _Task, values: Values, held: HeldPosterior) -> list[Any]:
        results = task(self.closed, self.params, values, None)
        if self.open:
            over_chunk = partial(self._open_part, task, values, held.counts, len(results))
            results = add_each(results, held.fold(over_chunk, add_each))
        return results

    def _open_part(
        self, task: _Task, values: Values, counts: Mapping, length: int, chunk: ScopePosteriors
    ) -> list[Any]:
        """One chunk's share of the open terms. `counts` has each scope's rows in all the data."""
        total: list[Any] = [0.0] * length
        for scope, expr in self.open:
            if (q := chunk[scope]).count:
                results = task(resolved(expr, q.rule), self.params, q.within(values), q)
                total = add_each(total, [q.count / counts[scope] * result for result in results])
        return total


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
