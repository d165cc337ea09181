"""The update of a block whose q has a free form: closed families, states and quadrature."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from ...derive.posterior.conditional import ConditionalQ
from ...derive.posterior.exponential_form import X, put_in
from ...derive.posterior.free_form import FreeFormBlock, own
from ...derive.posterior.monomials import tidy
from ...derive.program import WeighStates
from ...derive.results import listed
from ...expressions import (
    Delta,
    Entry,
    Expect,
    Inverse,
    LogSumExp,
    Scope,
    Tensor,
    Total,
    Variable,
    degree,
    free_indices,
    fresh,
    holds,
    multiply_out,
    replace_entries,
    replace_parts,
    variables,
)
from ...expressions.special import sigmoid
from ...families.half_line import shown_arguments
from ...graph import Node
from ...printing import AtStep, Draw, Equation, Paragraph, law, phrase, prose
from .averages import Averages, opened
from .glossary import Glossary, listing, log, q_of
from .moments import moments
from .recognised import Recognised, recognised
from .recursions import forward_backward

_LETTERS = {
    "mean": "m",
    "log_mean": "m",
    "loc": "m",
    "var": "v",
    "linear": "b",
    "precision": "P",
    "log_var": "v",
    "low": "l",
    "concentration": "a",
    "rate": "b",
    "scale": "s",
    "df": "nu",
    "high": "u",
    "kappa": "kappa",
    "a": "a",
    "b": "b",
    "p": "lambda",
}
_CASES = {Scope.FIRST: "At the first step:", Scope.NEXT: "At each later step:"}


class FreeFormSteps:
    """`steps` derive it. For a block with a value at each step, `result` is that of later steps."""

    def __init__(self, averages: Averages, block: FreeFormBlock) -> None:
        self.block, self._averages = block, averages
        cases = [_StepsOfCase(averages, block, case) for case in averages.cases()]
        self._last = cases[-1]
        kernel = averages.update.kernel
        self._kernel = kernel if isinstance(kernel, WeighStates) else WeighStates(sp.S.Zero)
        self._is_chain = self._kernel.moves is not None
        if self._is_chain and len(cases) == 1:
            cases = [_StepsOfCase(averages, block, case) for case in _CASES]
        self.steps = list(self._chain(cases) if self._is_chain else self._independent(cases))

    def _independent(self, cases: list["_StepsOfCase"]) -> Iterator[Any]:
        for case in cases:
            if case.scope is not None:
                yield Paragraph(_CASES[case.scope])
            yield from (*case.conditionals, *case.states(), *case.moments())

    def _chain(self, cases: list["_StepsOfCase"]) -> Iterator[Any]:
        block, (first, later) = self.block, cases
        if any(s.scope is Scope.FIRST and len(s.arrays) > 1 for s in self._averages.update.sums):
            yield from (Paragraph(_CASES[Scope.FIRST]), *first.conditionals)
            yield Paragraph(_CASES[Scope.NEXT])
        yield from later.conditionals
        yield prose(
            r"Here $q$ is a Markov chain in #1, proportional to the product of the potentials "
            r"$\omega_t$ of its steps:",
            listing(Draw(node, *block.unit) for node in block.finite),
        )
        for case, step in ((first, "1"), (later, "t")):
            potential = case.glossary.in_nodes(case.log_weight)
            shown = AtStep(potential, sp.S.One) if case is first else potential
            yield Equation(phrase(rf"\log \omega_{step}"), shown)
        if static := self._kernel.static:
            yield prose(
                "A potential is 0 where #1 would change between two steps.", listing(static)
            )
        if block.numeric:
            yield prose(
                "In each state, integrate it over #1 first, by quadrature.", listing(block.numeric)
            )
        states = block.finite[0].states if len(block.finite) == 1 else None
        stepping = next(node for node in block.nodes if node.per_step)
        yield from forward_backward(self._averages.graph.length_of(stepping), states or sp.S(2))
        yield from later.moments()

    def result(self, node: Node) -> tuple[str | None, dict[str, sp.Expr]]:
        case, block = self._last, self.block
        found = case.families.get(node)
        if node in block.finite and case.has_single_states:
            if self._is_chain:
                return _finite_family(node), {}
            found = Recognised(_finite_family(node), block.unit, {"p": case.probabilities(node)})
        if found is None:
            return None, {}
        arrays = {name: _stacked(array, found.place) for name, array in found.arguments.items()}
        return found.family, {name: case.written_out(array) for name, array in arrays.items()}


def _finite_family(node: Node) -> str:
    return "Bernoulli" if node.states is None else "Categorical"


def _stacked(array: sp.Expr, place: Any) -> sp.Expr:
    """The argument of the draw at `place`, for all places."""
    at, body = opened(array)
    return Tensor(body, *place, *at)


class _StepsOfCase:
    """The block's slots written back, at one kind of step or for a block without steps."""

    def __init__(self, averages: Averages, block: FreeFormBlock, scope: Scope | None) -> None:
        self.averages, self.block, self.scope = averages, block, scope
        self.glossary = Glossary(block.nodes)
        self.families: dict[Node, Recognised] = {}
        self._known: dict[Variable, sp.Expr] = {}
        update = averages.update
        kernel = update.kernel if isinstance(update.kernel, WeighStates) else WeighStates(sp.S.Zero)
        self._sums, self._lets = (*update.sums, *(kernel.moves or ())), dict(update.lets)
        self._slots = {*self._lets, *(slot for own in self._sums for slot in own.arrays)}
        self._named: list[ConditionalQ] = []
        self.conditionals = [
            step
            for node, conditional in zip(block.closed, block.conditionals, strict=True)
            for step in self._conditional(node, conditional)
        ]
        self.log_weight = self._resolved(kernel.log_weight)

    def written_out(self, expr: sp.Expr) -> sp.Expr:
        return self.glossary.in_nodes(self.averages.written_out(self.glossary.written_out(expr)))

    def _resolved(self, expr: sp.Expr) -> sp.Expr:
        slots = sorted(variables(expr) & self._slots, key=lambda slot: slot.name)
        return put_in(expr, {slot: self._value(slot) for slot in slots})

    def _value(self, slot: Variable) -> sp.Expr:
        if slot not in self._known:
            if slot in self._lets:
                self._known[slot] = self._resolved(self._lets[slot])
            else:
                self._known[slot] = self.averages.summed(self._sums, slot, self.scope)
        return self._known[slot]

    # Nodes with a closed form

    def _conditional(self, node: Node, conditional: ConditionalQ) -> Iterator[Any]:
        block, family = self.block, conditional.form.family
        later = block.closed[block.closed.index(node) + 1 :]
        if conditional.form.is_gaussian:
            arguments, about = self._gaussian(node, conditional)
        else:
            arguments, about = self._arguments(node, conditional, later)
        self._named.append(replace(conditional, arguments=arguments, numeric=False))
        arguments = shown_arguments(family, arguments)
        found = self.families[node] = Recognised(family.name, conditional.place, arguments)
        name = "Gaussian" if conditional.form.is_gaussian else family.name
        start = "With that integrated out, the" if len(self._named) > 1 else "The"
        yield prose(f"{start} terms in #1 are those of the #2 family#3:", node, name, about)
        yield from self._law(node, found, family, [*later, *block.numeric, *block.finite])

    def _law(self, node: Node, found: Recognised, family: Any, others: list[Node]) -> Iterator[Any]:
        held = self.glossary.held_by(*found.arguments.values())
        given = [Draw(other, *self.block.unit) for other in others if own(other) in held]
        shown = map(self.glossary.in_nodes, found.arguments.values())
        yield Equation(q_of([node], found.place, given), law(family, *shown))
        yield from self.glossary.definitions()

    def _gaussian(self, node: Node, conditional: ConditionalQ) -> tuple[dict[str, sp.Expr], Any]:
        """The precision P, the linear term b and the mean m get names, less any later nodes.

        Where the mean moves with a later node, G is the gain.
        """
        form, place = conditional.form, conditional.place
        precision, linear = (
            conditional.natural[form.natural[statistic].parameter]
            for statistic in ((X, X) if form.rank else (X**2,), (X,))
        )
        mean = next(iter(conditional.arguments.values()))
        axes = form.rank
        wanted = ("P", precision, 2 * axes), ("b", linear, axes), ("m", mean, axes), ("G", mean, 2)
        named = set()
        for letter, array, rank in wanted:
            for slot in sorted(variables(array) & self._lets.keys(), key=str):
                value = self._value(slot)
                if len(slot.axes) - len(place) <= rank and not opened(value)[1].is_number:
                    if slot not in named:
                        symbol = self.glossary.define(letter, node, value, place, slot.domain)
                        self._known[slot] = symbol
                    named.add(slot)
        arguments = {name: self._resolved(array) for name, array in conditional.arguments.items()}
        shown = self.glossary.in_nodes(self._resolved(precision))
        return arguments, prose(", with the precision #1", shown)

    def _arguments(
        self, node: Node, conditional: ConditionalQ, later: list[Node]
    ) -> tuple[dict[str, sp.Expr], Any]:
        domains = conditional.form.family.domains
        place, waiting = conditional.place, holds(*map(own, later))
        about: list[Any] = []
        arguments = {name: self._resolved(array) for name, array in conditional.arguments.items()}
        ready = {
            name: self._with_distances(node, _stacked(value, place), about)
            for name, value in arguments.items()
            if not waiting(value)
        }
        for name, value in ready.items():
            symbol = self.glossary.define(
                _LETTERS.get(name, "c"), node, value, place, domains[name]
            )
            at, body = opened(conditional.arguments[name])
            arguments[name] = Tensor(Entry(symbol, *place, *at), *at)
            # What is left of the log density then shows the argument, and not its formula.
            for slot in variables(body) & self._lets.keys():
                if (
                    slot.axes == symbol.axes
                    and (shift := body - Entry(slot, *place, *at)).is_number
                ):
                    self._known[slot] = Tensor(Entry(symbol, *place, *at) - shift, *place, *at)
        return arguments, Paragraph(_by_name(arguments, node), *about)

    def _with_distances(self, node: Node, array: sp.Expr, about: list[Any]) -> sp.Expr:
        data = frozenset(self.averages.graph.observed)

        def named(total: sp.Expr) -> sp.Expr:
            if free_indices(total) or total.has(Expect) or not _is_distance(total, data):
                return total
            symbol = self.glossary.define("delta", node, total, (), "nonnegative")
            kind = "Mahalanobis " * total.has(Inverse)
            about.append(prose(f", where #1 is a squared {kind}distance", symbol))
            return symbol

        return replace_parts(array, Total, named)

    def moments(self) -> Iterator[Any]:
        block = self.block
        if not (found := list(moments(block, self._named))):
            return
        states = [*block.finite, *block.numeric]
        start = "The M-step and any other factors need these means under $q$"
        if states:
            given = ". They are given #1, and are then averaged over #2:"
            yield prose(start + given, listing(states), q_of(states, block.unit))
        else:
            yield prose(f"{start}:")
        for monomial, mean, at in found:
            left = sp.Expr.__new__(Expect, self.glossary.in_nodes(monomial), Str(Scope.POINT.value))
            yield self.glossary.equation(Tensor(left, *at), Tensor(mean, *at))

    # Nodes with states

    @property
    def has_single_states(self) -> bool:
        """Whether each finite node is one bit or one category in a unit, and nothing is numeric."""
        block = self.block
        return not block.numeric and all(
            len(node.shape) == len(block.unit) and node.domain != "count" for node in block.finite
        )

    def states(self) -> Iterator[Any]:
        block, glossary = self.block, self.glossary
        if not (nodes := [*block.finite, *block.numeric]):
            return
        left = tidy(self.log_weight)
        left = sp.Add(*(t for t in sp.Add.make_args(left) if glossary.depends_on_nodes(t)))
        if block.conditionals:
            yield prose(
                "Integrate #1 out. With the quantities above as functions of #2, that leaves",
                listing(block.closed),
                listing(nodes),
            )
            yield glossary.up_to_constant(log(q_of(nodes, block.unit)), left)
        if self.has_single_states and len(nodes) == 1:
            yield from self._responsibilities(nodes[0], left)
        elif block.finite:
            yield prose("A fit normalises it over all joint states of #1.", listing(block.finite))
        if len(block.numeric) == 1:
            yield from self._recognised(block.numeric[0])
        for node in block.numeric:
            how = "by adaptive quadrature"
            if node.domain == "count":
                how = "by summation, until the tail is negligible"
            yield prose(f"A fit takes the normaliser and all means over #1 {how}.", node)

    def _responsibilities(self, node: Node, log_weight: sp.Expr) -> Iterator[Any]:
        entry = Draw(node, *self.block.unit)
        about = (
            "$F$ is concave in the probabilities of #1, and under the constraint that they sum "
            "to 1 its KKT conditions give the responsibilities"
        )
        if node.states is None:
            state, left = sp.S.One, phrase("q(#1 = 1)", entry)
        else:
            state = fresh(node.states)
            left = phrase("q(#1 = #2)", entry, state)
        if self.block.conditionals:
            yield prose(f"{about} by normalising this over the states.", entry)
            return
        yield prose(about, entry)
        value = in_state(log_weight, node, state)
        if node.states is None:
            logit = multiply_out(value - in_state(log_weight, node, sp.S.Zero))
            yield self.glossary.equation(left, sigmoid(logit, evaluate=False))
        else:
            yield self.glossary.equation(left, sp.exp(value, evaluate=False), "∝")

    def probabilities(self, node: Node) -> sp.Expr:
        """Given the finite nodes before it in the block, and with those after it summed out."""
        finite = self.block.finite
        log_weight = self.glossary.written_out(self.log_weight)
        for other in finite[finite.index(node) + 1 :]:
            log_weight = _log_sum(log_weight, other)
        if node.states is None:
            on, off = (in_state(log_weight, node, state) for state in (sp.S.One, sp.S.Zero))
            return sigmoid(on - off)
        k = fresh(node.states)
        log_share = in_state(log_weight, node, k) - _log_sum(log_weight, node)
        # Left unevaluated, or a weight of 0 would stand outside and meet an overflow.
        return Tensor(sp.exp(log_share, evaluate=False), k)

    def _recognised(self, node: Node) -> Iterator[Any]:
        block, glossary = self.block, self.glossary
        log_weight = tidy(glossary.written_out(self.log_weight))
        found = recognised(self.averages.program.unknowns, log_weight, node, block.unit)
        if found is None:
            yield prose("In #1 that matches no family.", node)
            return
        arguments = {}
        for name, array in found.arguments.items():
            if array.is_number:
                arguments[name] = array
                continue
            value = _stacked(array, found.place)
            symbol = glossary.define(_LETTERS.get(name, "c"), node, value, found.place)
            at, _ = opened(array)
            arguments[name] = Tensor(Entry(symbol, *found.place, *at), *at)
        found = self.families[node] = found._replace(arguments=arguments)
        yield prose("In #1 that is the #2 family#3:", node, found.family, _by_name(arguments, node))
        yield from self._law(node, found, found.family, list(block.finite))


def _by_name(arguments: dict[str, sp.Expr], node: Node) -> Paragraph:
    words = {} if node.domain == "simplex" else {"concentration": "shape"}
    return Paragraph(f", by its {listed(words.get(name, name) for name in arguments)}")


def _is_distance(total: sp.Expr, data: frozenset[Variable]) -> bool:
    """Whether it is a sum of squares, or a quadratic form, of one residual of the data."""
    _, body = total.open()
    residuals = list(filter(holds(*data), sp.Mul.make_args(body)))
    if degree(body, data) != 2 or len(residuals) == 1:
        return degree(body, data) == 2 and residuals[0].is_Pow
    own = [free_indices(r) - free_indices(other) for r, other in (residuals, residuals[::-1])]
    return Tensor(residuals[0], *own[0]) == Tensor(residuals[1], *own[1])


def in_state(expr: sp.Expr, node: Node, state: sp.Expr) -> sp.Expr:
    one_hot = node.states is not None
    return replace_entries(expr, own(node), lambda *at: Delta(at[-1], state) if one_hot else state)


def by_state(expr: sp.Expr, node: Node, index: sp.Expr) -> sp.Expr:
    """`expr` in the state of a bit or a category that the index stands for."""
    if node.states is not None:
        return in_state(expr, node, index)
    return sp.Add(*(Delta(index, n) * in_state(expr, node, sp.S(n)) for n in (0, 1)))


def _log_sum(expr: sp.Expr, node: Node) -> sp.Expr:
    """log Σ exp over the states of a node."""
    j = fresh(node.states or sp.Integer(2))
    return LogSumExp(by_state(expr, node, j), j)
