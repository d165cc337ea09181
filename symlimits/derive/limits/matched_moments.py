"""Statistics that stationary points tie to the parameters, such as ⟨[c = k]⟩ = π_k.

A function of a node may give way to its mean under p(node | parents), if the prover shows that the
difference averages to zero. That goes on from children to parents, until no node is left.
"""

from collections.abc import Collection

import sympy as sp

from ...expressions import (
    Delta,
    Entry,
    Index,
    Scope,
    Slot,
    Tensor,
    Term,
    Total,
    deltas,
    derivative,
    entries_of,
    entry_indices,
    entry_of,
    free_indices,
    fresh,
    holds,
    is_random,
    multiply_out,
    replace_entries,
    replace_parts,
    separate,
    split_logs,
    variables,
)
from ...expressions.budget import within_steps
from ...expressions.powers import replaced
from ...graph import Case, Factor
from ..energy import averaged
from .identities import ScoreSplit, of_the_state, score, statistic, variable_for
from .score_forms import Share, in_case
from .stationary import Prover

_MOST_STEPS = 50_000


def mean_at_stationary_points(
    prover: Prover, factor: Factor, case: Case, integrand: sp.Expr
) -> sp.Expr:
    """The mean of one case of a factor, in the parameters wherever they can replace a statistic."""
    found = within_steps(lambda: _replaced(prover, factor, case, integrand), _MOST_STEPS)
    return averaged(factor, case, integrand) if found is None else found


def _replaced(prover: Prover, factor: Factor, case: Case, integrand: sp.Expr) -> sp.Expr | None:
    known, left = [], []
    for term in separate(_split_where_random(integrand), is_random):
        body, summed = case.weight * term.inner, (*case.indices, *term.indices)
        # An index that the coefficient lacks is summed first: then one equation will do for all.
        apart = [index for index in summed if index in free_indices(term.outer)]
        body = Total(body, *(index for index in summed if index not in apart))
        if (mean := _mean(prover, body, factor.scope, apart)) is None:
            left.append(term.total())
        else:
            known.append(Total(term.outer * mean, *apart))
    return sp.Add(averaged(factor, case, sp.Add(*left)), *known) if known else None


def _split_where_random(expr: sp.Expr) -> sp.Expr:
    return replace_parts(expr, sp.log, lambda log: split_logs(log) if is_random(log) else log)


def _mean(prover: Prover, body: sp.Expr, scope: Scope, apart: Collection[Index]) -> sp.Expr | None:
    """⟨body⟩ in the parameters alone, at each value of the indices `apart`."""
    for node in reversed(prover.graph.nodes.values()):
        if node in variables(body):
            # Another scope weighs the data points differently, by their lengths.
            factors = [f for f in prover.graph.factors_of(node) if f.scope == scope]
            if not factors or (found := _given_parents(prover, factors[0], body, apart)) is None:
                return None
            body = found
    return None if is_random(body) else body


def _given_parents(
    prover: Prover, factor: Factor, body: sp.Expr, apart: Collection[Index]
) -> sp.Expr | None:
    """E[body | the node's parents], and what priors add, if that has the same mean as `body`."""
    if factor.seen is not None:
        return None
    # What is zero with arbitrary weights on its entries is zero entry by entry.
    at = [index for index in apart if index in free_indices(body)]
    weights = Slot("arbitrary weight", tuple(index.size for index in at))
    means, shares = [], []
    for term in separate(body, holds(factor.node)):
        if term.inner == 1:
            means.append(term.total())
            continue
        for case in factor.cases:
            within = term._replace(outer=in_case(term.outer, case))
            if (split := _split(factor, case, within, Entry(weights, *at), at)) is None:
                return None
            shares.append(Share(factor, case, split.combination))
            means.append(Total(case.weight * split.rest, *case.indices))
    if (proof := prover.prove_zero(shares, widely=False)) is None:
        return None
    return sp.Add(*means, derivative(prover.left_by_priors(proof), weights, at) / factor.count)


def _split(
    factor: Factor, case: Case, term: Term, weight: sp.Expr, apart: Collection[Index]
) -> ScoreSplit | None:
    """The weighted term in scores, and the mean of the term itself, for one draw of the node."""
    family, node, copy = factor.family, factor.node, case.indices[: len(factor.whole.indices)]
    entries = set(entries_of(term.inner, node))
    if len(entries) != 1 or (at := entry_indices(entry := entries.pop(), node)) is None:
        return None

    def summed(*parts: sp.Expr) -> sp.Expr:
        return Total(sp.Mul(term.outer, deltas(at[: len(copy)], copy), *parts), *term.indices)

    if family.rank == 1:
        state = fresh(node.axes[-1])
        table = Tensor(Total(summed(weight, Delta(at[-1], state)), *apart), state)
        if node.states is not None and term.inner == entry:
            log_p = family.log_density(case.x, *case.arguments)
            log_p = replace_entries(log_p, node, lambda *own: Delta(own[-1], at[-1]))
            return ScoreSplit(of_the_state(family, table, case.arguments), summed(sp.exp(log_p)))
        # Else it may be the score of the first argument, up to its mean, as a Dirichlet's log is.
        if family.ranks.get(name := next(iter(family.domains))) != 1 or node.states is not None:
            return None
        own = replaced(term.inner, {entry: entry_of(case.x, at[-1:])})
        mean = own - score(family, name, case.x, case.arguments, at[-1:])
        return None if node in variables(mean) else ScoreSplit({name: table}, summed(mean))
    function = replaced(term.inner, {entry: (x := variable_for(family))})
    if family.ranks or variables(function) != {x}:
        return None
    if (split := statistic(family, function, case.arguments)) is None:
        return None
    size = multiply_out(Total(summed(weight), *apart))
    return ScoreSplit({name: size * c for name, c in split.combination.items()}, summed(split.rest))
