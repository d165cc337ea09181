"""A block of free form in a listing: closed families, enumerated states and quadrature."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import sympy as sp

from ..derive.expectations.products import by_linearity
from ..derive.posterior.conditional import ConditionalQ
from ..derive.posterior.exponential_form import entry_of, put_in
from ..derive.posterior.free_form import FreeFormBlock, own
from ..derive.program import SumOver, WeighStates, update_of
from ..expressions import (
    Delta,
    Dim,
    Entry,
    Index,
    LogSumExp,
    Scope,
    Slot,
    Tensor,
    Total,
    Variable,
    free_indices,
    fresh,
    fresh_indices,
    multiply_out,
    replace_entries,
    variables,
)
from ..expressions.special import sigmoid
from ..families.finite import LOG_ZERO
from ..graph import Node
from ..lowering.lowerer import opened
from ..printing.sums import LEVELS, depth, depth_of_scope
from .statements import BEFORE, Call, Define, Local, Named, Statement
from .workspace import Part, Workspace, softmax

State = Mapping[sp.Expr, sp.Expr]  # the index of a state, and that of a node, by their sizes

_N_NODES = sp.Function("n_nodes")  # of a quadrature in so many dimensions
_LETTERS = {
    "mean": "m",
    "var": "v",
    "cov": "S",
    "precision": "P",
    "concentration": "a",
    "rate": "b",
}
_LETTERS |= {"linear": "b", "natural": r"\eta", "df": r"\nu", "kappa": r"\kappa", "term": "c"}
_MEANINGS = {"var": "variance", "cov": "covariance", "df": "degrees of freedom"}
_MEANINGS |= {"linear": "linear coefficient", "natural": "natural parameter", "term": "coefficient"}


class _View(NamedTuple):
    """A slot is (array - offset) / factor. So the array can be an argument of q's family where the
    slot is a natural parameter."""

    array: Named
    factor: sp.Expr = sp.S.One
    offset: sp.Expr = sp.S.Zero


class FreeFormPart(Part):
    """An array's axes are those of the unit, the state, the quadrature's node, and then its own.

    `states` and `grid` each hold one size or none. If `is_truncated`, each point has its own states.
    """

    block: FreeFormBlock

    def __init__(self, space: Workspace, block: FreeFormBlock, is_truncated: bool = False) -> None:
        super().__init__(space, block)
        self.program = update_of(space.unknowns, block)
        kernel, finite = self.program.kernel, block.finite
        self.kernel = kernel if isinstance(kernel, WeighStates) else WeighStates(sp.S.Zero)
        self.rank, self.has_states = len(block.unit), bool(finite)
        self.coupled_axes = self.rank if self.program.entry_by_entry else 0
        self.is_single = len(finite) == 1 and len(finite[0].shape) == self.rank and not is_truncated
        self.is_bit = self.is_single and finite[0].domain == "binary"
        self.states: tuple[sp.Expr, ...] = ()
        self.grid: tuple[sp.Expr, ...] = ()
        self.views: dict[Variable, _View] = {}
        self.listed: dict[Node, Named] = {}  # the value of each finite node in each state
        self.search: list[Statement] = []
        if finite:
            self._name_states(is_truncated)
        if block.numeric:
            self._name_nodes()
        self._name_definitions()

    # Names

    def _array(
        self,
        word: str,
        letter: str,
        owners: Sequence[Node],
        stacks: Sequence[sp.Expr],
        axes: Sequence[sp.Expr] = (),
        domain: str = "real",
        meaning: str = "",
        level: Scope | None = None,
    ) -> Named:
        axes = (*(index.size for index in self.block.unit), *stacks, *axes)
        level = level or self.level
        return self.space.named(word, letter, axes, level, owners, domain, meaning, stacks)

    def _levels(self, node: Node) -> tuple[int, sp.Expr]:
        levels = self.space.unknowns.levels(node)
        assert levels is not None
        return levels[0], sp.S(levels[1])

    def _name_states(self, is_truncated: bool) -> None:
        finite, space = self.block.finite, self.space
        size = self._levels(finite[0])[1]
        if not self.is_single:
            kinds = [(*self._levels(n), n.shape[self.rank :], n.states is not None) for n in finite]
            count = sp.Mul(*(levels ** sp.Mul(*shape) for _, levels, shape, _ in kinds))
            size = space.size(f"s: states of {finite[0].name}", "S", count)
            level = self.level if is_truncated else Scope.SHARED
            for node in finite:
                axes, domain = (size, *node.axes[self.rank :]), node.domain
                self.listed[node] = space.named(
                    "states", "x", axes, level, [node], domain, stacks=[size]
                )
            call = Call(
                "best_states" if is_truncated else "joint_states", [*self.listed.values()], kinds
            )
            (self.search if is_truncated else self.tables).append(call)
        self.states = (size,)
        word, meaning = "probs" if self.is_single else "weights", "probability of each state"
        if self.is_bit:
            self.probs = self._array(word, "r", finite, (), (), "unit", "probability of a 1")
        else:
            self.probs = self._array(word, "r", finite, self.states, (), "simplex", meaning)
        self.stored.append(self.probs)
        if self.kernel.moves is not None:
            meaning = "probability of a state and the one before it"
            axes = self.states * 2
            self.pairs = self._array(
                "pairs", r"\rho", finite, (), axes, "unit", meaning, Scope.NEXT
            )
            self.stored.append(self.pairs)

    def _name_nodes(self) -> None:
        numeric = self.block.numeric
        count = _N_NODES(sp.Add(*(sp.Mul(*node.axes[self.rank :]) for node in numeric)))
        self.grid = (self.space.size(f"j: nodes of {numeric[0].name}", "J", count),)
        stacks, self.coordinates = (*self.states, *self.grid), {}
        for node in numeric:
            axes = node.axes[self.rank :]
            values = self._array(
                "nodes", "x", [node], stacks, axes, node.domain, "value at each node"
            )
            plain = self.space.unknowns.is_unconstrained(node) and not self.block.is_coupled
            free = self._array("free", "u", [node], stacks, axes)
            self.views[own(node)], self.coordinates[node] = _View(values), values if plain else free
            self.stored += dict.fromkeys([values, self.coordinates[node]])
        self.widths = self._array("widths", r"\Delta", numeric, stacks, (), "nonnegative")
        meaning = "probability of each node"
        self.weights = self._array("node_weights", "w", numeric, stacks, (), "simplex", meaning)
        self.stored += [self.widths, self.weights]

    def _wishes(self) -> dict[Variable, tuple[Node, str, str, sp.Expr, sp.Expr]]:
        """For the slots of each conditional: its node, a word, a domain, a factor and an offset."""
        wishes, plain = {}, (sp.S.One, sp.S.Zero)
        for node, conditional in zip(self.block.closed, self.block.conditionals, strict=True):
            form = conditional.form
            for parameter, array in conditional.natural.items():
                word = "linear" if parameter.domain == "real" else "precision"
                word = word if form.is_gaussian else "natural"
                wishes |= {old: (node, word, old.domain, *plain) for old in variables(array)}
            for word, array in conditional.arguments.items():
                at, entry = opened(array)
                for old in variables(entry):
                    offset, varying = entry.as_independent(old, as_Add=True)
                    factor, bare = varying.as_coeff_Mul()
                    alone = all(isinstance(v, Dim) for v in variables(offset))
                    if alone and bare == Entry(old, *conditional.place, *at):
                        wishes[old] = node, word, form.family.domains[word], factor, offset
                    wishes.setdefault(old, (node, "term", old.domain, *plain))
        return wishes

    def _name_definitions(self) -> None:
        """An array gets only the rows and the states in which it can vary."""
        block, wishes, top = self.block, self._wishes(), depth_of_scope(self.level)
        sources: dict[Variable, set[Variable]] = {}  # the variables that each slot comes from
        for scope, _, arrays in self.program.sums:
            for slot, array in arrays.items():
                varies = [block.nodes[0]] if scope is not self.level or block.is_coupled else []
                sources.setdefault(slot, set()).update(variables(array), varies)
        numeric, finite = ({*map(own, nodes)} for nodes in (block.numeric, block.finite))
        needed = {v for c in block.conditionals for a in c.arguments.values() for v in variables(a)}
        needed |= {v for e in block.entropies.values() for v in variables(e)}
        needed |= {v for c in block.conditionals for a in c.natural.values() for v in variables(a)}
        taken: list[tuple[Node, str]] = []
        for old, array in self.program.lets:
            held = sources[old] = {w for v in variables(array) for w in sources.get(v, [v])}
            stacks = (
                (*self.states, *self.grid)
                if held & numeric
                else self.states
                if held & finite
                else ()
            )
            depths = (top if isinstance(v, Slot) else depth(v) for v in held - finite)
            level = self.level if block.is_coupled else LEVELS[min(top, max(depths, default=0))]
            node, word, domain, *line = wishes.get(old, (self.nodes[0], "term", old.domain))
            letter, meaning = _LETTERS.get(word, word[0]), _MEANINGS.get(word, word)
            taken.append((node, word))
            if (count := taken.count((node, word))) > 1:
                word, letter = f"{word}{count}", f"{letter}_{count}"
            axes = old.axes[self.rank :]
            named = self._array(word, letter, [node], stacks, axes, domain, meaning, level)
            self.views[old] = _View(named, *line)
            self.stored += [named] if old in needed else []

    def add_rules(self) -> None:
        """Gives a closed family a quadrature, if F holds a mean that it has no formula for."""
        space, self.rules = self.space, {}
        assert space.program is not None
        for node, conditional in zip(self.block.closed, self.block.conditionals, strict=True):
            bounds = [
                space.unknowns.log_density(f).bound for f in space.unknowns.factors_holding([node])
            ]
            means = (
                self.mean_of(opened(a)[1]) for a in (*bounds, *space.program.held_means.values())
            )
            if conditional.numeric and any(
                conditional.quadrature[0] in variables(m) for m in means
            ):
                size, stacks = conditional.quadrature[0].axes[-1], (*self.states, *self.grid)
                axes = (
                    *node.axes[self.rank :],
                    space.size(f"j: nodes of {node.name}", "J", _N_NODES(1)),
                )
                space.resized[size] = axes[-1]
                self.rules[node] = (
                    self._array(
                        "nodes", "x", [node], stacks, axes, node.domain, "value at each node"
                    ),
                    self._array(
                        "node_weights",
                        "w",
                        [node],
                        stacks,
                        axes,
                        "simplex",
                        "probability of each node",
                    ),
                )
                self.views |= zip(conditional.quadrature, map(_View, self.rules[node]), strict=True)
                self.stored += self.rules[node]

    # Means

    def _entry(self, array: Named, state: State, *at: sp.Expr) -> sp.Expr:
        return Entry(array, *at[: self.rank], *map(state.get, array.stacks), *at[self.rank :])

    def _value(self, node: Node, k: sp.Expr, *at: sp.Expr) -> sp.Expr:
        """An entry of a finite node in the state k."""
        if not self.is_single:
            return Entry(self.listed[node], k, *at[self.rank :])
        if node.states is not None or self.is_bit:
            return Delta(k, 1 if self.is_bit else at[-1])
        return self._levels(node)[0] + k

    def in_state(self, expr: sp.Expr, state: State, before: sp.Expr | None = None) -> sp.Expr:
        """In the named arrays. `before` is the state at the step before."""
        for node in self.block.finite:
            expr = replace_entries(
                expr, own(node), partial(self._value, node, state[self.states[0]])
            )
            if before is not None and node.previous is not None:
                expr = replace_entries(expr, own(node.previous), partial(self._value, node, before))
        for old, (array, factor, offset) in self.views.items():
            entry = partial(self._entry, array, state)
            expr = replace_entries(
                expr, old, lambda *at, e=entry, f=factor, o=offset: (e(*at) - o) / f
            )
        return expr

    def fresh_state(self) -> dict[sp.Expr, Index]:
        return {size: fresh(size) for size in (*self.states, *self.grid)}

    def _probability(self, place: Sequence[sp.Expr], k: sp.Expr) -> sp.Expr:
        if not self.is_bit:
            return Entry(self.probs, *place, k)
        return Delta(k, 1) * Entry(self.probs, *place) + Delta(k, 0) * (
            1 - Entry(self.probs, *place)
        )

    def _over_states(self, expr: sp.Expr, place: Sequence[sp.Expr]) -> sp.Expr:
        earlier = {own(node.previous) for node in self.block.finite if node.previous is not None}

        def of_product(product: sp.Expr) -> sp.Expr:
            state, before = self.fresh_state(), fresh_indices(self.states)
            value = self.in_state(product, state, *before)
            for j in (state[size] for size in self.grid if state[size] in free_indices(value)):
                value = Total(self._entry(self.weights, state, *place) * value, j)
            for k in (state[size] for size in self.states):
                if not earlier.isdisjoint(variables(product)):
                    value = Total(Entry(self.pairs, *place, *before, k) * value, *before, k)
                elif k in free_indices(value):
                    value = Total(self._probability(place, k) * value, k)
            return value

        held = {*earlier, *map(own, self.block.finite), *self.views}
        return by_linearity(expr, frozenset(held), of_product)

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return self.block.mean_of(expr, self._over_states)

    # Statements

    def _mapped(self, node: Node, state: State, *at: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return self.space.constrained(node, partial(self._entry, self.coordinates[node], state), at)

    def _log_jacobian(self, state: State) -> sp.Expr:
        rests = {node: fresh_indices(node.axes[self.rank :]) for node in self.block.numeric}
        unit = self.block.unit
        return sp.Add(
            *(Total(self._mapped(n, state, *unit, *at)[1], *at) for n, at in rests.items())
        )

    def _define(self, array: Named, state: State, body: sp.Expr, at: Sequence[Index]) -> Define:
        return Define(array, Tensor(body, *self._entry(array, state, *at).args[1:]))

    def _sum(
        self,
        sums: Iterable[SumOver],
        slot: Variable,
        at: Sequence[Index],
        state: State,
        before: sp.Expr | None = None,
    ) -> sp.Expr:
        """What the statements add to an entry of a slot, or with `before` to a chain's move."""
        terms, level = [], self.level if before is None else Scope.NEXT
        for scope, _, arrays in (statement for statement in sums if slot in statement.arrays):
            entry = entry_of(arrays[slot], at)
            for node in self.block.numeric if self.block.is_coupled else ():
                # The other entries are still at the last nodes, so this one reads the new ones.
                entry = replace_entries(
                    entry, own(node), lambda *i, n=node: self._mapped(n, state, *i)[0]
                )
            mean = self.space.mean_of(self.in_state(entry, state, before))
            if slot == self.block.constant:  # what is the same in all states drops out
                mean = _varying(mean, [*state.values(), before])
            terms.append(self.space.summed(mean, scope, level))
        return sp.Add(*terms)

    def update(self) -> list[Statement]:
        block, state, unit = self.block, self.fresh_state(), self.block.unit
        values = []
        for node in block.numeric:
            if (array := self.views[own(node)].array) != self.coordinates[node]:
                at = fresh_indices(node.axes)
                values.append(self._define(array, state, self._mapped(node, state, *at)[0], at))
        body, sums = [] if block.is_coupled else values, {}
        for slot in dict.fromkeys(
            [block.constant, *(s for own in self.program.sums for s in own.arrays)]
        ):
            at = fresh_indices(slot.axes)
            entry = (
                self._sum(self.program.sums, slot, at, state)
                if state or slot != block.constant
                else sp.S.Zero
            )
            if not variables(entry).isdisjoint(self.stored) and block.is_coupled:
                # It reads the last q, which the statements after it overwrite.
                stacks = [size for size, index in state.items() if index in free_indices(entry)]
                word, letter = f"field{len(body) + 1}", f"f_{len(body) + 1}"
                field = self._array(word, letter, self.nodes[:1], stacks, slot.axes[self.rank :])
                body.append(self._define(field, state, entry, at))
                entry = self._entry(field, state, *at)
            sums[slot] = Tensor(entry, *at)
        for old, definition in self.program.lets:
            (array, factor, offset), (at, entry) = self.views[old], opened(definition)
            entry = put_in(self.in_state(entry, state), sums)
            body.append(self._define(array, state, factor * entry + offset, at))
        logit = _varying(put_in(self.in_state(self.kernel.log_weight, state), sums), state.values())
        statements: list[Statement] = [*self.search, *body]
        if block.numeric:
            logit += self._log_jacobian(state)
            shapes = [node.axes[self.rank :] for node in block.numeric]
            free = list(self.coordinates.values())
            *statements, logit = self._integrate(
                block.numeric,
                free,
                shapes,
                self.widths,
                self.weights,
                body,
                Tensor(logit, *unit, *state.values()),
            )
            logit = entry_of(logit, (*unit, *(state[size] for size in self.states)))
            statements += values if block.is_coupled else []
        if self.states:
            statements += self._weigh(logit, state)
        for node, conditional in zip(block.closed, block.conditionals, strict=True):
            statements += self._rule(node, conditional) if node in self.rules else []
        return self.space.with_held(statements)

    def _integrate(
        self,
        nodes: Sequence[Node],
        free: Sequence[Named],
        shapes: Sequence[Sequence[sp.Expr]],
        widths: Named,
        weights: Named,
        body: Sequence[Define],
        log_density: sp.Expr,
    ) -> list:
        """The statements that place a rule and weigh its nodes, and last the log integral."""
        meaning = "log density at each node"
        logs = self.space.named(
            "log_density", r"\ell", widths.axes, self.level, nodes, "real", meaning
        )
        body, (*at, j) = [*body, Define(logs, log_density)], fresh_indices(widths.axes)
        arguments = [
            (self.level, *widths.axes[:-1]),
            shapes,
            [node.domain == "count" for node in nodes],
        ]
        results = [*(line.variable for line in body if line.variable in self.stored), logs]
        call = Call(
            "quadrature",
            [*free, widths, *results],
            arguments,
            Local("log_density", free, body, results),
        )

        def log_mass(j: sp.Expr) -> sp.Expr:
            return Entry(logs, *at, j) + sp.log(Entry(widths, *at, j))

        normalised = Define(weights, Tensor(softmax(log_mass, j), *at, j))
        return [call, normalised, Tensor(LogSumExp(log_mass(j), j), *at)]

    def _rule(self, node: Node, conditional: ConditionalQ) -> list[Statement]:
        """A quadrature for each entry of a closed node."""
        (nodes, weights), state, place = self.rules[node], self.fresh_state(), conditional.place
        like = partial(
            self.space.named, axes=nodes.axes, level=self.level, owners=[node], stacks=nodes.stacks
        )
        free, widths = like("free", "u"), like("widths", r"\Delta", domain="nonnegative")
        j = fresh(nodes.axes[-1])
        value, log_jacobian = self.space.constrained(
            node, lambda *at: self._entry(free, state, *at, j), place
        )
        arguments = (self.in_state(array, state) for array in conditional.arguments.values())
        log_density = conditional.form.family.log_density(
            self._entry(nodes, state, *place, j), *arguments
        )
        body = [self._define(nodes, state, value, (*place, j))]
        logs = self._define(nodes, state, log_density + log_jacobian, (*place, j)).array
        return self._integrate([node], [free], [()], widths, weights, body, logs)[:-1]

    def _weigh(self, logit: sp.Expr, state: State) -> Iterator[Statement]:
        """From the log weight of a state to its probability."""
        finite, unit, k = self.block.finite, self.block.unit, state[self.states[0]]
        if self.is_bit and self.kernel.moves is None:
            on, off = (entry_of(Tensor(logit, k), [sp.S(n)]) for n in (1, 0))
            odds = min(on - off, multiply_out(on - off), key=sp.count_ops)
            yield Define(self.probs, Tensor(sigmoid(odds), *unit))
            return
        logits = self._array(
            "logits", r"\Lambda", finite, self.states, meaning="log weight of each state"
        )
        yield Define(logits, Tensor(logit, *unit, k))
        if self.kernel.moves is None:
            yield Define(self.probs, Tensor(softmax(partial(Entry, logits, *unit), k), *unit, k))
            return
        j, meaning = fresh(k.size), "log weight of a move"
        move = self._sum(self.kernel.moves, self.block.constant, unit, state, j)
        for node in self.kernel.static:  # no move changes it
            at = (*unit, *fresh_indices(node.axes[self.rank :]))
            change = (self._value(node, j, *at) - self._value(node, k, *at)) ** 2
            move += LOG_ZERO * Total(change, *at[self.rank :])
        moves = self._array(
            "log_moves", r"\omega", finite, (), self.states * 2, "real", meaning, Scope.NEXT
        )
        yield Define(moves, Tensor(move, *unit, j, k))
        both = (
            self._array("marginals", r"\gamma", finite, self.states) if self.is_bit else self.probs
        )
        yield Call("forward_backward", [both, self.pairs], [logits, moves, BEFORE])
        if self.is_bit:
            yield Define(self.probs, Tensor(Entry(both, *unit, 1), *unit))

    def entropy(self) -> sp.Expr:
        block, unit, level, state = self.block, self.block.unit, self.level, self.fresh_state()
        closed = (block.entropies[node] for node in block.closed)
        parts = [(level, block.mean_of_own(entropy, unit, self._over_states)) for entropy in closed]
        probability, is_chain = sp.S.One, self.kernel.moves is not None
        for k in map(state.get, self.states):
            probability = self._probability(unit, k)
            terms = [self._probability(unit, n) for n in (0, 1)] if self.is_bit else [probability]
            entropy = sp.Add(*(-Total(p * sp.log(p), *([] if self.is_bit else [k])) for p in terms))
            parts.append((Scope.FIRST if is_chain else level, entropy))
        if is_chain:
            j, k = fresh_indices(self.states * 2)
            pair = Entry(self.pairs, *unit, j, k)
            margin = Total(pair, k)
            given = Total(margin * sp.log(margin), j) - Total(pair * sp.log(pair), j, k)
            parts.append((Scope.NEXT, given))
        if self.grid:
            weight, width = (
                self._entry(array, state, *unit) for array in (self.weights, self.widths)
            )
            logs = -sp.log(weight), sp.log(width), self._log_jacobian(state)
            parts += [(level, Total(probability * weight * log, *state.values())) for log in logs]
        return sp.Add(*(self.space.summed(Total(part, *unit), scope) for scope, part in parts))


def _varying(expr: sp.Expr, indices: Iterable[sp.Expr | None]) -> sp.Expr:
    """The terms that hold some of the indices."""
    chosen = set(indices)
    return sp.Add(*(term for term in sp.Add.make_args(expr) if chosen & free_indices(term)))
