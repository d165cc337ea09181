"""What Q equals at every interior stationary point, where Proposition 2 says nothing.

Each factor's log density is written as a value plus a combination of its scores. If the prover
shows that the combination has mean zero at stationary points, the values add up to Q there.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import sympy as sp

from ...errors import NoEntropyLimit
from ...expressions import Param, free_indices, holds, multiply_out, split_logs, variables
from ...expressions.budget import within_steps
from ...graph import Case, Factor, Graph
from ..approximation import Approximation
from ..energy import averaged, counted
from ..results import listed
from .identities import Split, base_measure, in_scores, score, without_base_measure
from .matched_moments import mean_at_stationary_points
from .motions import response
from .score_forms import Share, accumulate, cancelled, own_shares
from .stationary import Proof, Prover, is_data
from .verdicts import judge

_MOST_STEPS = 20_000


class Reading(NamedTuple):
    """log p = `base` + the split of each case. `is_entropy` says that their rests are -H."""

    factor: Factor
    splits: list[Split]
    base: sp.Expr = sp.S.Zero  # its mean, for one occurrence
    is_entropy: bool = False

    @property
    def shares(self) -> list[Share]:
        pairs = zip(self.factor.cases, self.splits, strict=True)
        return [Share(self.factor, case, split.combination) for case, split in pairs]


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
    alone: list[_Proved] = []
    tried: dict[Factor, list[Reading]] = {f: [] for f in graph.factors if f not in without}
    unproved = []
    for factor in tried:
        for reading in _readings(factor, learned):
            tried[factor].append(reading)
            if (proof := prover.prove_zero(reading.shares)) is not None:
                alone.append(([reading], proof))
                break
        else:
            unproved.append(factor)
    if not unproved:
        return _total(prover, alone)
    if all(tried.values()):
        if rest := _together(prover, [tried[factor] for factor in unproved]):
            return _total(prover, [*alone, rest])
        if alone and (whole := _together(prover, list(tried.values()))):
            return _total(prover, [whole])
    return list(dict.fromkeys(factor.node.name for factor in unproved))


_Proved = tuple[list[Reading], Proof]


def _together(prover: Prover, options: list[list[Reading]]) -> _Proved | None:
    """Nodes that share a parameter have gaps that vanish only in their sum."""
    for position in range(max(map(len, options)) if len(options) > 1 else 0):
        readings = [own[min(position, len(own) - 1)] for own in options]
        shares = [share for reading in readings for share in reading.shares]
        if (proof := prover.prove_zero(shares)) is not None:
            return readings, proof
    return None


def _total(prover: Prover, parts: Sequence[_Proved]) -> StationaryLimit:
    graph = prover.graph
    readings = {reading.factor: reading for some, _ in parts for reading in some}
    proof: Proof = {}
    for _, own_proof in parts:
        accumulate(proof, own_proof)
    common, rests = [prover.left_by_priors(proof)], list[tuple[Factor, Case, sp.Expr]]()
    for node in graph.nodes.values():
        own = [readings[factor] for factor in graph.factors_of(node) if factor in readings]
        whole = len(own) == len(graph.factors_of(node)) and all(r.is_entropy for r in own)
        if whole and (verdict := judge(graph, node)).independent:
            common.append(-verdict.entropy)
            continue
        for factor, splits, base, _ in own:
            common.append(counted(factor, base))
            for case, split in zip(factor.cases, splits, strict=True):
                rests.append((factor, case, split.rest))
    for condition, size in proof.items():
        factors = graph.factors_of(condition.variable) if (motion := condition.motion) else []
        if motion and own_shares(factors, motion) is None:  # the prover left the response out
            for factor, case in ((f, case) for f in factors for case in f.cases):
                found = multiply_out(response(factor.family, motion, case.x, case.arguments))
                rests.append((factor, case, -size * found))
    plain = (counted(f, averaged(f, *rest)) for f, *rest in rests)
    matched = (counted(f, mean_at_stationary_points(prover, f, *rest)) for f, *rest in rests)
    return StationaryLimit(sp.Add(*common, *matched), sp.Add(*common, *plain), proof)


def _readings(factor: Factor, learned: Collection[Param]) -> Iterator[Reading]:
    """By the entropy; by the pseudo-entropy; then each with more in its base measure."""
    family, found = factor.family, []
    gaps = [in_scores(family, "gap", case.arguments) for case in factor.cases]
    pairs = zip(gaps, factor.cases, strict=True)
    splits = [Split(gap, -family.entropy(*c.arguments)) for gap, c in pairs if gap is not None]
    if len(splits) == len(factor.cases):
        found.append(Reading(factor, splits, is_entropy=True))
        yield found[-1]
    known = frozenset(
        name
        for name, argument in factor.arguments.items()
        if family.domains[name] == "count"
        or (factor.node.observed and _is_constant_of_the_data(argument, learned))
    )
    base = base_measure(family, factor.whole.x, factor.whole.arguments, known)
    if holds(factor.node)(base) and len(known) < len(factor.arguments):
        pseudo = (without_base_measure(family, c.x, c.arguments, known) for c in factor.cases)
        if len(splits := list(filter(None, pseudo))) == len(factor.cases):
            found.append(Reading(factor, splits, averaged(factor, factor.whole, base)))
            yield found[-1]
    if factor.node.observed and not family.ranks:
        for reading in found[::-1]:
            if wider := within_steps(partial(_wider_base, reading, learned), _MOST_STEPS):
                yield wider


def _wider_base(reading: Reading, learned: Collection[Param]) -> Reading | None:
    """Known inputs and fixed shapes add constants of the data, such as y log(exposure)."""
    factor, splits, bases = reading.factor, [], []
    for case, (combination, rest) in zip(factor.cases, reading.splits, strict=True):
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
        splits.append(Split(kept, multiply_out(split_logs(rest))))
    if not bases or all(c == 0 for split in splits for c in split.combination.values()):
        return None  # nothing has changed, or all of log p would count as its base measure
    return Reading(factor, splits, sp.Add(reading.base, *bases))


def _is_constant_of_the_data(expr: sp.Expr, learned: Collection[Param]) -> bool:
    return all(is_data(v) if v.random else v not in learned for v in variables(expr))
