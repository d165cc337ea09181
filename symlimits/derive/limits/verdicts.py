"""Whether each node's entropy depends on its parents, and the entropy limit."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import sympy as sp

from ...errors import NoEntropyLimit
from ...expressions import Slot, Total, choices, is_random, variables
from ...expressions.budget import within_budget
from ...graph import Factor, Graph, Node
from ...lowering import Output, Program
from ...printing import About, Displayed, Equation, Notation, Paragraph, Timeless
from ..energy import counted, expected_entropy
from ..results import ByName, listed
from .constancy import without_parents
from .witness import MILD, WIDE, Witness, find_witness

_MOST_CALLS = 2_000_000  # of one proof, whose last resort is many calls to sympy's `simplify`
# The mean entropy of a Gaussian q, which a fit reports among its statistics.
Q_ENTROPY = Slot("entropy_q", latex=r"\langle\tfrac{1}{2}\log|2\pi e\Sigma_q|\rangle")


@dataclass(frozen=True, repr=False)
class Verdict(Displayed):
    """`independent` is True by proof, False by `witness`, and None if undecided."""

    _node: Node
    entropy: sp.Expr
    independent: bool | None
    reason: str
    witness: Witness | None = None

    def _formula(self) -> sp.Expr:
        return self.entropy

    def _blocks(self) -> list[Any]:
        word = {True: "independent", False: "dependent", None: "undecided"}[self.independent]
        name = About(Notation(r"\mathcal{H}", "H"), self._node)
        return [
            Paragraph(Timeless(self._node), f": {word}. {self.reason}"),
            Equation(name, self.entropy),
        ]

    def _program(self) -> Program:
        return Program.of_array(self.entropy, f"The entropy of node {self._node.name}, in nats.")


class Verdicts(ByName[Verdict]):
    def _program(self) -> Program:
        outputs = [Output(name, verdict.entropy) for name, verdict in self.items()]
        return Program("entropies", "The entropy of each node, in nats.", outputs)


def check(graph: Graph) -> Verdicts:
    return Verdicts({name: judge(graph, node) for name, node in graph.nodes.items()})


def judge(graph: Graph, node: Node) -> Verdict:
    factors = graph.factors_of(node)
    entropies = {factor: factor.entropy for factor in factors}
    doubtful = [factor for factor in factors if is_random(factor.entropy)]
    parents = sorted({v.label for f in doubtful for v in variables(f.entropy) if v.random})

    def verdict(independent: bool | None, reason: str, witness: Witness | None = None) -> Verdict:
        entropy = sp.Add(*(counted(factor, once) for factor, once in entropies.items()))
        return Verdict(node, entropy, independent, reason, witness)

    if not doubtful:
        rooted = not any(variable.random for factor in factors for variable in factor.variables)
        return verdict(True, "It has no parents." if rooted else "No parent enters its entropy.")
    for factor in doubtful:
        witness = find_witness(graph, factor, MILD)
        proof = partial(_proved_constant, factor)
        if witness is None and (constant := within_budget(proof, _MOST_CALLS)) is not None:
            entropies[factor] = constant
        elif witness := witness or find_witness(graph, factor, WIDE):
            low, high = witness.entropies
            digits = 4 if high - low > 1e-2 * abs(low) else 12
            reason = (
                f"Its entropy depends on {listed(parents)}: at the same parameters it is "
                f"{low:.{digits}g} for one value and {high:.{digits}g} for another."
            )
            return verdict(False, reason, witness)
    if any(map(is_random, entropies.values())):
        reason = f"Its entropy holds {listed(parents)}, which could not be shown to cancel, "
        return verdict(None, reason + "yet no values were found at which it differs.")
    return verdict(True, f"Its entropy is exactly the same at every value of {listed(parents)}.")


def _proved_constant(factor: Factor) -> sp.Expr | None:
    """Case by case first: there a family can deal with a probability of exactly 0."""
    if len(factor.cases) > 1:
        entropy = factor.family.entropy
        cases = (Total(c.weight * entropy(*c.arguments), *c.indices) for c in factor.cases)
        if (constant := without_parents(sp.Add(*cases))) is not None:
            return constant
    indices, weight, _, arguments = factor.whole
    if any(choice.at for choice in choices(*arguments)):  # each copy reads an entry of its own
        constant = without_parents(weight * factor.family.entropy(*arguments))
        if constant is not None:
            return Total(constant, *indices)
    return without_parents(factor.entropy)


def limit(graph: Graph, verdicts: Verdicts, expected: bool = False) -> sp.Expr:
    """Q̄ = -Σ H(node): Proposition 2 of Lücke & Henniges (2012)."""
    failing = [name for name, verdict in verdicts.items() if not verdict.independent]
    if failing and not expected:
        reasons = " ".join(f"Node {name!r}: {verdicts[name].reason}" for name in failing)
        raise NoEntropyLimit(
            f"Proposition 2 does not apply. {reasons} "
            "limit(expected=True) averages such entropies under q."
        )
    entropies = [verdict.entropy for verdict in verdicts.values() if verdict.independent]
    entropies += [
        expected_entropy(f) for name in failing for f in graph.factors_of(graph.nodes[name])
    ]
    return -sp.Add(*entropies)
