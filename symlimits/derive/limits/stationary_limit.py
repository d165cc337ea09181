"""What Q equals at every interior stationary point, where Proposition 2 says nothing.

Each factor's log density is written as a value plus a combination of its scores. If the prover
shows that the combination has mean zero at stationary points, the values add up to Q there.
"""

from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import sympy as sp

from ...errors import NoEntropyLimit
from ...expressions import Param, free_indices, holds, multiply_out, split_logs, variables
from ...expressions.budget import within_steps
from ...graph import Factor, Graph
from ..approximation import Approximation
from ..energy import averaged, counted
from ..results import listed
from .identities import base_measure, score, without_base_measure
from .matched_moments import mean_at_stationary_points
from .motions import response
from .score_forms import Share, accumulate, cancelled, own_shares
from .stationary import Proof, Prover, is_data
from .verdicts import judge

_MOST_STEPS = 20_000


class Reading(NamedTuple):
    """log p = `base` + the share of each case. `is_entropy` says that their rests are -H."""

    shares: list[Share]
    base: sp.Expr = sp.S.Zero  # its mean, for one occurrence
    is_entropy: bool = False


class StationaryLimit(NamedTuple):
    """Q - `averaged` is the combination `proof`. In `value`, parameters replace statistics."""

    value: sp.Expr
    averaged: sp.Expr
    proof: Proof


def stationary_proof(
    graph: Graph, fixed: Collection[str], approximation: Approximation
) -> StationaryLimit | None:
    found = _derived(graph, frozenset(fixed), approximation, frozenset())
    return found if isinstance(found, StationaryLimit) else None


def stationary_limit(
    graph: Graph,
    fixed: Collection[str],
    approximation: Approximation,
    without: Collection[Factor] = (),
) -> sp.Expr:
    """Minus the entropies or pseudo-entropies, plus what base measures and priors leave.

    The shares of the factors in `without` are left out of Q.
    """
    found = _derived(graph, frozenset(fixed), approximation, frozenset(without))
    if isinstance(found, StationaryLimit):
        return found.value
    names = listed(repr(name) for name in found)
    condition = f" with {listed(sorted(fixed))} fixed" if fixed else ""
    raise NoEntropyLimit(
        f"No limit at stationary points was found{condition}. "
        f"The equations of a stationary point were not shown to make the share of Q that belongs "
        f"to {names} equal to its entropy, or to its pseudo-entropy. "
        "limit(expected=True) gives Q̄, and gap() says how Q differs from it."
    )


@lru_cache(maxsize=256)
def _derived(
    graph: Graph, fixed: frozenset[str], approximation: Approximation, without: frozenset[Factor]
) -> StationaryLimit | list[str]:
    """The limit, or the names of the nodes that stand in its way."""
    learned = [parameter for name, parameter in graph.params.items() if name not in fixed]
    prover = Prover(graph, learned, approximation, for_a_limit=True)
    proofs: dict[Factor, Proof] = {}
    tried: dict[Factor, list[Reading]] = {f: [] for f in graph.factors if f not in without}
    for factor, readings in tried.items():
        for reading in _readings(factor, learned):
            readings.append(reading)
            if (proof := prover.prove_zero(reading.shares)) is not None:
                proofs[factor] = proof
                break
    # Nodes that share a parameter have gaps that vanish only in their sum.
    unproved = [factor for factor in tried if factor not in proofs]
    for group in [unproved, list(tried)] if proofs else [unproved]:
        if found := _together(prover, {factor: tried[factor] for factor in group}):
            alone = {factor: tried[factor][-1] for factor in proofs if factor not in group}
            return _total(prover, alone | found[0], [*(proofs[f] for f in alone), found[1]])
    return list(dict.fromkeys(factor.node.name for factor in unproved))


def _together(
    prover: Prover, options: dict[Factor, list[Reading]]
) -> tuple[dict[Factor, Reading], Proof] | None:
    """Finds a reading of each factor, such that all their shares add up to zero."""
    if not options:
        return {}, {}
    counts = list(map(len, options.values()))
    for position in range(max(counts) if len(counts) > 1 and all(counts) else 0):
        readings = {f: own[min(position, len(own) - 1)] for f, own in options.items()}
        shares = [share for reading in readings.values() for share in reading.shares]
        if (proof := prover.prove_zero(shares)) is not None:
            return readings, proof
    return None


def _total(prover: Prover, readings: dict[Factor, Reading], proofs: list[Proof]) -> StationaryLimit:
    graph, proof = prover.graph, Proof()
    for part in proofs:
        accumulate(proof, part)
    common, shares = [prover.left_by_priors(proof)], []
    for node in graph.nodes.values():
        factors = graph.factors_of(node)
        whole = all(factor in readings and readings[factor].is_entropy for factor in factors)
        if whole and (verdict := judge(graph, node)).independent:
            common.append(-verdict.entropy)
            continue
        for factor in filter(readings.__contains__, factors):
            common.append(counted(factor, readings[factor].base))
            shares += readings[factor].shares
    for condition, size in proof.items():
        factors = graph.factors_of(condition.variable) if (motion := condition.motion) else []
        if motion and own_shares(factors, motion) is None:  # the prover left the response out
            for factor, case in ((f, case) for f in factors for case in f.cases):
                found = multiply_out(response(factor.family, motion, case.x, case.arguments))
                shares.append(Share(factor, case, {}, -size * found))
    plain = (counted(f, averaged(f, case, rest)) for f, case, _, rest in shares)
    matched = (
        counted(f, mean_at_stationary_points(prover, f, c, rest)) for f, c, _, rest in shares
    )
    return StationaryLimit(sp.Add(*common, *matched), sp.Add(*common, *plain), proof)


def _readings(factor: Factor, learned: Collection[Param]) -> Iterator[Reading]:
    """By the entropy; by the pseudo-entropy; then each with more in its base measure."""
    family, found = factor.family, []
    if gaps := own_shares([factor], "gap"):
        shares = [gap._replace(rest=-family.entropy(*gap.case.arguments)) for gap in gaps]
        found.append(Reading(shares, is_entropy=True))
        yield found[-1]
    known = frozenset(
        name
        for name, argument in factor.arguments.items()
        if family.domains[name] == "count"
        or (factor.node.observed and _is_constant_of_the_data(argument, learned))
    )
    base = base_measure(family, factor.whole.x, factor.whole.arguments, known)
    if holds(factor.node)(base) and len(known) < len(factor.arguments):
        splits = ((c, without_base_measure(family, c.x, c.arguments, known)) for c in factor.cases)
        shares = [Share(factor, case, *split) for case, split in splits if split]
        if len(shares) == len(factor.cases):
            found.append(Reading(shares, averaged(factor, factor.whole, base)))
            yield found[-1]
    if factor.node.observed and not family.ranks:
        for reading in found[::-1]:
            if wider := within_steps(partial(_wider_base, reading, learned), _MOST_STEPS):
                yield wider


def _wider_base(reading: Reading, learned: Collection[Param]) -> Reading | None:
    """Known inputs and fixed shapes add constants of the data, such as y log(exposure)."""
    shares, bases = [], []
    for factor, case, combination, rest in reading.shares:
        states = set(case.indices[len(factor.whole.indices) :])
        kept = dict.fromkeys(combination, sp.S.Zero)
        for name, coefficient in combination.items():
            own = score(factor.family, name, case.x, case.arguments)
            for term in sp.Add.make_args(multiply_out(split_logs(coefficient))):
                products = sp.Add.make_args(multiply_out(cancelled(term * own)))
                base = sp.Add(*filter(holds(factor.node), products))
                in_all_states = states.isdisjoint(free_indices(base))
                if in_all_states and _is_constant_of_the_data(base, learned):
                    bases.append(averaged(factor, case, base))
                    rest += sp.Add(*products) - base
                else:
                    kept[name] += term
        shares.append(Share(factor, case, kept, multiply_out(split_logs(rest))))
    if not bases or all(c == 0 for share in shares for c in share.combination.values()):
        return None  # nothing has changed, or all of log p would count as its base measure
    return Reading(shares, sp.Add(reading.base, *bases))


def _is_constant_of_the_data(expr: sp.Expr, learned: Collection[Param]) -> bool:
    return all(is_data(v) if v.random else v not in learned for v in variables(expr))
