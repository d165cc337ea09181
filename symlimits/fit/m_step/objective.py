"""Q and its gradient as functions of some parameters, with q held."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
import sympy as sp

from ... import derive
from ...derive.expectations.rules import ExpectationRule, resolved
from ...expressions import Expect, Param, Scope, gradient, holds
from ...graph import Factor, Graph, Node
from ...lowering import Compiled, Values, in_statistics, statistics_in
from ..data.dataset import add_each
from ..expectations.posterior import ScopePosteriors


class HeldPosterior(Protocol):
    """The q of an E-step, for quantities that its statistics do not determine."""

    @property
    def counts(self) -> Mapping[Scope, float]: ...

    def surrogate(self, factors: list[Factor]) -> sp.Expr | None: ...

    def follows(self, node: Node) -> bool:
        """Whether the next q keeps up with a linear map of this latent."""

    def fold(
        self, task: Callable[[ScopePosteriors], Any], merge: Callable[[Any, Any], Any]
    ) -> Any: ...


class Objective:
    """The terms of Q that hold the parameters. `open` ones need q itself, scope by scope."""

    def __init__(
        self, graph: Graph, params: tuple[Param, ...], bound: sp.Expr | None = None
    ) -> None:
        self.params, closed = params, []
        self.open: dict[Scope, sp.Expr] = {}
        if bound is not None:  # an engine's stand-in for Q, in the arrays of its posteriors
            self.closed, self.open = sp.S.Zero, {Scope.POINT: bound}
            return
        for term in filter(
            holds(*params), sp.Add.make_args(derive.inner_energy(graph.using(*params)))
        ):
            if any(statistic.is_open for statistic in statistics_in(in_statistics(term))):
                (scope,) = {expect.scope for expect in term.atoms(Expect)}
                self.open[scope] = self.open.get(scope, 0) + term
            else:
                closed.append(in_statistics(term))
        self.closed = sp.Add(*closed)

    def __call__(self, values: Values, held: HeldPosterior) -> tuple[float, dict[str, Any]]:
        results = _with_gradients(self.closed, self.params, ExpectationRule())(values)
        if self.open:
            task = partial(_open_part, self.open, self.params, values, held.counts)
            results = add_each(results, held.fold(task, add_each))
        value, *slopes = results
        return float(value), {
            p.name: np.asarray(s) for p, s in zip(self.params, slopes, strict=True)
        }


objective = lru_cache(maxsize=256)(Objective)


@lru_cache(maxsize=1024)
def _with_gradients(expr: sp.Expr, params: tuple[Param, ...], rule: ExpectationRule) -> Compiled:
    """The gradient is taken after q is applied: under a Gaussian, |x| has no kink left."""
    expr = resolved(expr, rule)
    return Compiled([expr, *(gradient(expr, parameter) for parameter in params)])


def _open_part(
    terms: dict[Scope, sp.Expr],
    params: tuple[Param, ...],
    values: Values,
    counts: Mapping[Scope, float],
    q_by_scope: ScopePosteriors,
) -> list[Any]:
    total: list[Any] = [0.0] * (1 + len(params))
    for scope, expr in terms.items():
        if (scope_q := q_by_scope[scope]).count:
            results = _with_gradients(expr, params, scope_q.rule)(scope_q.within(values))
            total = add_each(total, [scope_q.count / counts[scope] * result for result in results])
    return total
