"""The proof that a gap is zero: it is a combination of equations that hold at stationary points.

Gaps and equations are all linear in the scores ∂log p/∂argument of the factors. With the scores as
unknowns, finding the combination is linear algebra, and its solution is the proof.
"""

import copy
import heapq
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import sympy as sp

from ...expressions import (
    Input,
    NotDifferentiable,
    Param,
    Variable,
    Winner,
    differential,
    multiply_out,
    replace_parts,
    variables,
)
from ...expressions.budget import Allowance, within_steps
from ...families.templates import SWITCHES
from ...graph import Factor, Graph, Node
from ..analogy import by_analogy
from ..approximation import Approximation
from ..energy import inner_energy
from .motions import motions_of, velocity
from .score_forms import (
    Form,
    Key,
    Share,
    accumulate,
    entries_at,
    form_of,
    induced,
    induced_form,
    is_finite,
    moves_for,
    moves_for_gap,
    own_form,
    own_shares,
    weights_for,
)

_STEPS, _STEPS_FOR_EACH = 60_000, 2_000  # for a proof or a stage, and for each factor in it
_IN_TURN = threading.RLock()  # threads that share a network share its prover


@dataclass(frozen=True)
class StationaryCondition:
    """Σ multiplier · ∂Q/∂parameter = 0; or the equation that a node borrows from a `motion`.

    A motion's multiplier weights each draw of the node. With `has_prior`, it is the gradient of F
    that vanishes: that of Q plus the log prior over N.
    """

    variable: Variable
    multiplier: sp.Expr = sp.S.One
    motion: str | None = None
    has_prior: bool = False

    def change_of(self, variable: Variable) -> sp.Expr:
        """How the variable moves, or its value at the step before."""
        if self.motion is None:
            return self.multiplier
        return velocity(variable.domain, self.motion, variable) * self.multiplier


Proof = dict[StationaryCondition, sp.Expr]


class Prover:
    """Holds the equations of one network in echelon form.

    They come in stages, each only once a proof has failed without it. So a proof costs and borrows
    nothing that it can spare. An equation that takes too long to write is left out.

    A prior keeps the gradient of Q from vanishing. Such a condition serves only `for_a_limit`, and
    then `left_by_priors` has the value of what was proved. So does a motion whose response is no
    combination of scores.
    """

    def __init__(
        self,
        graph: Graph,
        learned: Collection[Param],
        approximation: Approximation,
        for_a_limit: bool = False,
    ) -> None:
        self.graph, self._for_a_limit = graph, for_a_limit
        self._numbers = {factor: number for number, factor in enumerate(graph.factors)}
        self._rows: dict[Key, tuple[int, Form, Proof]] = {}
        # No equation holds for what moves an edge or a jump, or enters a bound.
        self._blocked = frozenset().union(
            *map(_at_jumps, graph.factors + graph.priors),
            *(factor.variables | {factor.node} for factor in approximation.bounded),
        )
        self._learned = dict.fromkeys(p for p in learned if p not in self._blocked)
        self._known: set[StationaryCondition] = set()
        self._steps = _STEPS + _STEPS_FOR_EACH * len(graph.factors)
        self._motions = approximation.motions
        self._stages = [Prover._wanted_by_gaps, Prover._scales_and_offsets, Prover._borrowed]

    def prove(self, factors: Sequence[Factor]) -> Proof | None:
        """The combination of conditions that equals the gap of these factors."""
        form = within_steps(partial(own_form, factors, "gap"), self._steps)
        if (proof := self._prove(form, self._stages)) is not None or form is None:
            return proof
        shares = own_shares(factors, "gap") or ()
        return self._prove(form, [partial(Prover._weighted, shares=shares)])

    def prove_zero(self, shares: Sequence[Share], widely: bool = True) -> Proof | None:
        """Likewise for any shares. Unless `widely`, only the moves that they ask for are used."""
        wanted = list(self._wanted(moves_for(shares)))
        form = within_steps(partial(form_of, shares), self._steps)
        # Alone first: another proof's row for the same move may carry a factor that can vanish.
        alone = copy.copy(self)
        alone._rows, alone._known = {}, set()
        alone._add_all(wanted)
        if (proof := alone._prove(form, [])) is not None or not widely:
            return proof
        self._add_all(wanted)
        if (proof := self._prove(form, self._stages)) is not None:
            return proof
        return self._prove(form, [partial(Prover._weighted, shares=shares)])

    def _prove(self, form: Form | None, stages: list[Any]) -> Proof | None:
        if form is None:
            return None
        with _IN_TURN:
            found = within_steps(partial(self._reduce, form, {}), self._steps)
            while found is not None and found[0] and stages:
                self._add_all(stages[0](self))
                del stages[0]  # only now, so that an interrupt loses no equation
                found = within_steps(partial(self._reduce, *found), self._steps)
        if found is None or found[0] or not all(map(is_finite, found[1].values())):
            return None
        return {condition: -coefficient for condition, coefficient in found[1].items()}

    def left_by_priors(self, proof: Proof) -> sp.Expr:
        """The value of a proof's combination where the gradient of Q cancels that of the priors."""
        terms = (-c * self._change_of_priors(condition) for condition, c in proof.items())
        return multiply_out(sp.Add(*terms))

    # The conditions

    def _wanted(self, moves: Iterable[tuple[Param, sp.Expr]]) -> Iterator[StationaryCondition]:
        return (StationaryCondition(*move) for move in moves if move[0] in self._learned)

    def _wanted_by_gaps(self) -> Iterator[StationaryCondition]:
        return self._wanted(move for f in self.graph.factors for move in moves_for_gap(f))

    def _scales_and_offsets(self) -> Iterator[StationaryCondition]:
        for parameter in self._learned:
            if parameter.domain != "simplex":
                yield StationaryCondition(parameter, parameter)
            if parameter.domain not in ("simplex", "spd"):
                yield StationaryCondition(parameter, sp.S.One)

    def _motions_of(self, node: Node) -> list[str]:
        if node.observed or not self._blocked.isdisjoint([node, node.previous]):
            return []
        first, *others = (motions_of(factor.family) for factor in self.graph.factors_of(node))
        return [m for m in first if (node.name, m) in self._motions and all(m in o for o in others)]

    def _borrowed(self) -> Iterator[StationaryCondition]:
        for node in self.graph.latents:
            yield from (StationaryCondition(node, motion=m) for m in self._motions_of(node))

    def _weighted(self, shares: Sequence[Share]) -> Iterator[StationaryCondition]:
        """Motions of the size that each entry and state asks for, and the moves that undo them."""
        for share in shares:
            node = share.factor.node
            scalar = node.previous is None and not share.factor.family.ranks
            for motion in self._motions_of(node) if scalar else ():
                search = partial(self._weighted_once, share, motion)
                yield from within_steps(search, _STEPS_FOR_EACH * 4) or ()

    def _weighted_once(self, share: Share, motion: str) -> list[StationaryCondition]:
        node, found = share.factor.node, []
        for weight in dict.fromkeys(weights_for(share, motion)):
            hidden = (v for v in variables(weight) if v.random and not is_data(v))
            if all((node.name, f"given {parent.key}") in self._motions for parent in hidden):
                found.append(condition := StationaryCondition(node, weight, motion))
                change, children = condition.change_of(node), self.graph.using(node)
                moved = [induced(f, case, node, change) for f in children for case in f.cases]
                moved += own_shares([share.factor], motion, weight) or []
                found += self._wanted(moves_for(moved))
        return found

    def _change_of_priors(self, condition: StationaryCondition) -> sp.Expr:
        """It is not finite if it has no value at a kink, where a lasso's maximum may well lie."""
        variable, priors = condition.variable, self.graph.priors_on(condition.variable)
        if not priors:
            return sp.S.Zero
        change = differential(inner_energy(priors), variable, entries_at(condition.multiplier))
        return multiply_out(replace_parts(change, sp.sign, lambda s: abs(s.args[0]) / s.args[0]))

    def _equation(self, condition: StationaryCondition) -> Form | None:
        """A response that is not in the node's scores is left out, and a limit makes up for it."""
        variable, total = condition.variable, Form()
        if condition.motion is not None:
            own = own_form(self.graph.factors_of(variable), condition.motion, condition.multiplier)
            if own is None and not self._for_a_limit:
                return None
            total = own or {}
        for moved in filter(None, (variable, getattr(variable, "previous", None))):
            change = condition.change_of(moved)
            for factor in self.graph.using(moved):
                accumulate(total, induced_form(factor, moved, change))
        return total

    # Gaussian elimination on sparse rows

    def _add_all(self, conditions: Iterable[StationaryCondition]) -> None:
        allowance = Allowance(_STEPS)
        for condition in conditions:
            if condition not in self._known:
                allowance.left += _STEPS_FOR_EACH * len(self.graph.using(condition.variable))
                steps = max(allowance.left / 2, _STEPS_FOR_EACH)
                allowance.run(partial(self._add, condition), steps)
                self._known.add(condition)

    def _add(self, condition: StationaryCondition) -> None:
        try:
            prior = self._change_of_priors(condition)
            usable = prior == 0 or (self._for_a_limit and is_finite(prior))
            form = self._equation(condition) if usable else None
        except NotDifferentiable:
            return
        left, proof = self._reduce(form or {}, {replace(condition, has_prior=prior != 0): sp.S.One})
        if left:
            self._rows[self._pivot(left)] = len(self._rows), left, proof

    def _pivot(self, form: Form) -> Key:
        """A number if there is one, since a proof divides by it."""
        keys = [key for key, coefficient in form.items() if coefficient.is_Number] or list(form)
        if len(keys) == 1:
            return keys[0]
        return min(keys, key=lambda key: (sp.default_sort_key(key[1]), self._numbers[key[0]]))

    def _reduce(self, form: Form, proof: Proof) -> tuple[Form, Proof]:
        form, proof = dict(form), dict(proof)
        # A row holds pivots of later rows only. A heap spares a large form a scan for each step.
        waiting = sorted(self._pivots_in(form))
        while waiting:
            _, pivot = heapq.heappop(waiting)
            if pivot not in form:
                continue
            _, row, row_proof = self._rows[pivot]
            for later in self._pivots_in(row):
                heapq.heappush(waiting, later)
            scale = -form.pop(pivot) / row[pivot]
            accumulate(form, {key: c for key, c in row.items() if key != pivot}, scale)
            accumulate(proof, row_proof, scale)
        return form, proof

    def _pivots_in(self, form: Form) -> list[tuple[int, Key]]:
        return [(self._rows[key][0], key) for key in form if key in self._rows]


@by_analogy
def _at_jumps(factor: Factor) -> tuple[Variable, ...]:
    """The variables in which the density or an argument jumps. A derivative leaves that out."""
    jumps = sp.Tuple(*factor.arguments.values()).atoms(*SWITCHES, Winner)
    return tuple(factor.bounding.union(*(variables(jump.args[0]) for jump in jumps)))


def is_data(variable: Variable) -> bool:
    return isinstance(variable, Input) or getattr(variable, "observed", False)
