"""Q - Q̄, node by node, and whether it vanishes at stationary points."""

from collections.abc import Callable, Collection
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import sympy as sp

from ...expressions import (
    Call,
    Expect,
    Param,
    Tensor,
    Updated,
    holds,
    multiply_out,
    open_array,
    replace_parts,
    split_logs,
    variables,
)
from ...graph import Factor, Graph, Node
from ...lowering import Output, Program
from ...printing import (
    About,
    Applied,
    Displayed,
    Dot,
    Equation,
    InOrder,
    Notation,
    Paragraph,
    Steps,
    Timeless,
    joined,
    partial,
    prose,
    word,
)
from ..analogy import by_analogy
from ..approximation import Approximation
from ..energy import averaged, counted
from ..m_step.updates import update
from ..results import ByName, F, Q, listed
from .stationary import Proof, Prover


class Counterexample(NamedTuple):
    """The outcome of a search by fitting. `gap` is None if it found none."""

    gap: float | None
    description: str


Search = Callable[[str | None], Counterexample]  # by node name; None is the total


@lru_cache(maxsize=8192)
@by_analogy
def factor_gap(factor: Factor) -> sp.Expr:
    """⟨log p(node | parents)⟩ + ⟨H(node | parents)⟩, with the normaliser cancelled."""
    shares = []
    for case in factor.cases:
        terms = sp.Add.make_args(factor.family.log_density(case.x, *case.arguments))
        own = sp.Add(*(term for term in terms if factor.node in variables(term)))
        rest = sp.Add(*terms) - own + factor.family.entropy(*case.arguments)
        rest = min(rest, multiply_out(split_logs(rest)), key=sp.count_ops)
        shares.append(averaged(factor, case, own + rest))
    return counted(factor, sp.Add(*shares))


def _through_update(graph: Graph, factor: Factor, learned: Collection[Param]) -> sp.Expr:
    """The gap as c (1 - θ_new / θ), where it has that form: Eq. 30 and 31."""
    spread = factor.family.spread and factor.arguments[factor.family.spread[0]]
    scalars = [p for p in variables(sp.S(spread or 1)) if p in learned and not p.shape]
    for parameter in scalars:
        value = update(graph, parameter).expr
        if value is not None and (found := _as_ratio(factor, parameter, value)) is not None:
            return found
    return factor_gap(factor)


@by_analogy
def _as_ratio(factor: Factor, parameter: Param, value: sp.Expr) -> sp.Expr | None:
    gap = factor_gap(factor)
    size = replace_parts(gap, Expect, lambda expect: sp.S.Zero)
    for power in (1, 2):
        if multiply_out(gap - size * (1 - value**power / parameter**power)) == 0:
            return sp.Mul(size, 1 - (Updated.of(parameter, value) / parameter) ** power)
    return None


class Gap(Displayed):
    """A share `expr` of Q - Q̄. `vanishes` is True by proof, False by counterexample, or None."""

    def __init__(self, gaps: "Gaps", node: Node | None) -> None:
        self._gaps, self._node = gaps, node
        self._factors = gaps._graph.factors if node is None else gaps._graph.factors_of(node)
        self.expr = sp.Add(*(gaps._shares[factor] for factor in self._factors))

    @cached_property
    def _proof(self) -> Proof | None:
        return self._gaps._prover.prove(self._factors)

    @cached_property
    def _counterexample(self) -> Counterexample:
        return self._gaps._search(None if self._node is None else self._node.name)

    @property
    def vanishes(self) -> bool | None:
        if self._proof is not None:
            return True
        return None if self._counterexample.gap is None else False

    @property
    def reason(self) -> str:
        if self._proof is None:
            fixed = f" with {listed(self._gaps._fixed)} fixed" if self._gaps._fixed else ""
            start = f"No proof was found that it is zero at a stationary point{fixed}"
            return f"{start}. {self._counterexample.description}"
        return str(_in_words(self._proof, self._gaps._graph, str))

    @cached_property
    def steps(self) -> Steps:
        """The gap, its proof as an equation, and the verdict."""
        blocks: list[Any] = [Equation(self._name, self.expr)]
        if self._proof:
            # A shared node occurs once in all the data, so a data point has 1/N of its equation.
            count = self._gaps._graph.n_points
            terms = (
                c * _notation(own) / (count if own.variable.shared else 1)
                for own, c in self._proof.items()
            )
            blocks.append(Equation(self._name, sp.Add(*terms)))
        word = {True: "vanishes", False: "does not vanish", None: "undecided"}[self.vanishes]
        name = "Total" if self._node is None else Timeless(self._node)
        why = _in_words(self._proof, self._gaps._graph, Timeless) if self._proof else self.reason
        return Steps([*blocks, Paragraph(name, f": {word}. ", why)])

    @property
    def _name(self) -> Any:
        if self._node is None:
            return Notation(r"Q - \bar{Q}", "Q - Q̄")
        return About(Notation(r"\Delta", "Δ"), self._node)

    def _formula(self) -> sp.Expr:
        return self.expr

    def _blocks(self) -> list[Any]:
        return list(self.steps)

    def _program(self) -> Program:
        share = "" if self._node is None else f": the share of node {self._node.name}"
        return Program.of_array(self.expr, f"The gap between Q and its entropy limit{share}.")


def _in_words(proof: Proof, graph: Graph, shown: Callable[[sp.Expr], Any]) -> Paragraph:
    """Says which equations a proof combines. Each symbol is `shown` as text or as a formula."""
    if not proof:
        return Paragraph("It is zero at all parameters.")
    parts, conditions = [], []
    if learned := [shown(v) for v in dict.fromkeys(c.variable for c in proof if not c.motion)]:
        names, verb = joined(learned), "are" if len(learned) > 1 else "is"
        parts.append(prose("the gradient of #1 in #2", Q, names))
        conditions.append(prose(f"#1 {verb} stationary in the interior of the domain", names))
    if borrowed := [condition for condition in proof if condition.motion]:
        parts += [prose(f"the borrowed {c.motion} of #1", shown(c.variable)) for c in borrowed]
        conditions.append(prose("the E-step has converged on the true free energy"))
    moved = holds(*(condition.variable for condition in proof))
    calls = (c for f in graph.factors for c in sp.Tuple(*f.arguments.values()).atoms(Call))
    for function in sorted({call.function for call in calls if moved(call)}, key=str):
        conditions.append(prose("#1 is differentiable", shown(function)))
    sentence = "It is a combination of #1, so it is zero wherever #2."
    return prose(sentence, joined(parts), joined(conditions))


def _notation(condition: Any) -> sp.Expr:
    """A condition's left side. The dot sums over all entries."""
    variable = condition.variable
    if condition.motion:
        whole = Timeless(variable)
        score = partial(Notation(r"\log p", "log p"), whole)
        v = condition.change_of(variable).xreplace({variable: whole})
        if v == 1 or condition.motion == "shift" and condition.multiplier == 1:
            return Expect(Dot(Notation(r"\mathbf{1}", "1"), score))
        if v == whole:
            return InOrder(Expect(Dot(whole, score)), Applied(word("dim"), whole))
        v = condition.change_of(variable)
        return Expect(InOrder(Dot(v, score), Applied(word("div"), v)))
    gradient = partial(F if condition.has_prior else Q, variable)
    if not variable.shape:
        return condition.multiplier * gradient
    indices, entry = open_array(condition.multiplier)
    number, entry = entry.as_coeff_Mul()
    return number * Dot(Tensor(entry, *indices), gradient)


class Gaps(ByName[Gap]):
    """Each node's gap by name, and their `total`."""

    def __init__(
        self, graph: Graph, fixed: Collection[str], approximation: Approximation, search: Search
    ) -> None:
        self._graph, self._fixed, self._approximation = graph, fixed, approximation
        self._search = search
        self._learned = dict.fromkeys(p for name, p in graph.params.items() if name not in fixed)
        self._shares = {f: _through_update(graph, f, self._learned) for f in graph.factors}
        self._prover = Prover(graph, self._learned, approximation)
        super().__init__({name: Gap(self, node) for name, node in graph.nodes.items()})
        self.total = Gap(self, None)

    def _formula(self) -> Any:
        return Equation(self.total._name, self.total.expr)

    def _blocks(self) -> list[Any]:
        return super()._blocks() + self.total._blocks()

    def _program(self) -> Program:
        total = "total"
        while total in self:
            total += "_"
        outputs = [Output(name, gap.expr, f"Node {name}.") for name, gap in self.items()]
        outputs.append(Output(total, self.total.expr, "All nodes."))
        return Program("gap", "The gap between Q and its entropy limit, by node.", outputs)
