"""A joint Gaussian block in a listing: solved if the log joint is quadratic, and else ascended."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import sympy as sp

from .. import expressions as ex
from ..derive.expectations.rules import NoClosedMean, covariance, mean_slot
from ..derive.posterior.free_form import draws_of
from ..derive.posterior.gaussian import GaussianBlock
from ..derive.posterior.gaussian import slope as slope_slot
from ..derive.program import SolveGaussian, update_of
from ..expressions import Entry, Inverse, LogDet, Scope, Tensor, Total, Variable, fresh_indices
from ..graph import Node
from .statements import BEFORE, Call, Define, Named, Statement
from .workspace import N_DRAWS, Part, Term, Workspace

At = Sequence[sp.Expr]


class GaussianPart(Part):
    """The entries of the nodes lie end to end in one vector. `pieces` are blocks of its arrays."""

    block: GaussianBlock

    def __init__(self, space: Workspace, block: GaussianBlock) -> None:
        super().__init__(space, block)
        self.update, nodes = update_of(space.unknowns, block), block.nodes
        is_plain = block.is_optimal and not (block.is_chain or space.is_iterative)
        self.is_scalar = is_plain and len(nodes) == 1 and not nodes[0].shape
        self.is_vector = self.is_scalar or len(nodes) == len(nodes[0].shape) == 1
        self.size = sp.Add(*(sp.Mul(*node.shape) for node in nodes))
        if not self.is_vector:
            self.size = space.size(f"i: entries of {nodes[0].name}", "E", self.size)
        self.node_of = {v: node for node in nodes for v in (node, node.previous) if v is not None}
        self.pieces: dict[tuple[str, tuple[Node, ...]], Named] = {}
        self.before = [BEFORE] if block.is_chain else []
        self.moments = [self.whole("mean", 1), self.whole("cov"), *self._of_chain("cross")]
        self.precisions = [self.whole("precision"), *self._of_chain("coupling")]
        self.has_draws = False
        if block.is_chain and block.given:
            raise NoClosedMean("it has a chain whose mean moves with another Gaussian node.")
        self.slopes = {of: self.piece("slope", *of) for of in itertools.product(nodes, block.given)}
        space.slots |= {slope_slot(*of): partial(Entry, array) for of, array in self.slopes.items()}
        for factor in space.unknowns.factors_holding(nodes):
            meeting = (factor.node, *factor.variables, *block.joint)
            held = [v for v in block.stacked if v in meeting]
            space.slots |= {mean_slot(v): partial(Entry, self._seen("mean", v)) for v in held}
            for u, v in itertools.product(held, repeat=2):
                space.slots[covariance(mean_slot(u), mean_slot(v))] = partial(self._cov, u, v)
                self._cov(u, v)
        kept = [] if block.is_optimal else self.precisions
        self.stored = [*dict.fromkeys([*self.moments, *self.pieces.values(), *kept])]

    def add_draws(self) -> None:
        self.has_draws = True
        for v, node in self.node_of.items():
            values = self._seen("values" if node in self.block.transformed else "free", v)
            self.space.slots[draws_of(v)] = partial(Entry, values)
            if node in self.block.transformed:
                self.space.through[values] = self._mapped(v)[0]
            self.stored = [*dict.fromkeys([*self.stored, values.now, self.piece("free", node)])]

    # Names

    def _named(self, word: str, of: Sequence[Node], axes: At, domain: str) -> Named:
        stacks = [N_DRAWS] if word.endswith(("free", "score", "values")) else []
        return self.space.named(word, [*stacks, *axes], self.level, of, domain, stacks=stacks)

    def whole(self, word: str, rank: int = 2) -> Named:
        axes = [] if self.is_scalar else [self.size] * rank
        return self._named(word if self.is_vector else f"joint_{word}", self.nodes, axes, "")

    def _of_chain(self, word: str) -> list[Named]:
        return [self.whole(word)] if self.block.is_chain else []

    def piece(self, word: str, *of: Node) -> Named:
        """In a block of one vector, it is the whole array."""
        domain = of[0].domain if word == "values" else "" if self.is_vector else "real"
        array = self._named(word, of, sum((node.shape for node in of), ()), domain)
        return self.pieces.setdefault((word, of), array)

    def _seen(self, word: str, *of: Variable) -> Named:
        """The piece for these variables, which are all at one step."""
        array = self.piece(word, *(self.node_of[v] for v in of))
        return array if of[0] in self.nodes else array.earlier

    def _cov(self, u: Variable, v: Variable, *at: sp.Expr) -> sp.Expr:
        """An entry of Cov(u, v). Without indices, the array that holds it."""
        if self.block.stacked.index(u) > self.block.stacked.index(v):
            return self._cov(v, u, *at[len(u.shape) :], *at[: len(u.shape)])
        if (u in self.nodes) == (v in self.nodes):
            return Entry(self._seen("cov", u, v), *at)
        return Entry(self.piece("cross", u, self.node_of[v]), *at)

    def _mapped(self, v: Variable) -> tuple[sp.Expr, sp.Expr]:
        """The array of a variable's draws, and the mean of their log Jacobian."""
        r, *at = fresh_indices([N_DRAWS, *v.axes])
        free = partial(Entry, self._seen("free", v), r)
        value, log = self.space.constrained(self.node_of[v], free, at)
        return Tensor(value, r, *at), Total(log, r, *at) / N_DRAWS

    # The terms of each scope in an entry of the vector, for one variable, or else of the matrix

    def _terms(self, of: tuple[Any, ...], at: At) -> list[Term]:
        if isinstance(kernel := self.update.kernel, SolveGaussian):
            slot, tidy = kernel.parts.get(of), ex.multiply_out if of[1:] else sp.S
            arrays = ((s.scope, s.arrays[slot]) for s in self.update.sums if slot in s.arrays)
            return [(scope, self.space.mean_of(tidy(ex.entry_of(a, at)))) for scope, a in arrays]
        terms = [] if None in of else [*self._energies, *self._jacobians()]
        return [(scope, self._slope(term, of, at)) for scope, term in terms]

    @cached_property
    def _energies(self) -> list[Term]:
        sums = self.update.sums
        return [(s.scope, self.space.mean_of(array)) for s in sums for array in s.arrays.values()]

    def _jacobians(self) -> list[Term]:
        return [(self.level, self._mapped(node)[1]) for node in self.block.transformed]

    def _slope(self, energy: sp.Expr, of: tuple[Variable, ...], at: At) -> sp.Expr:
        """By Price's theorem, and for draws by Stein's lemma, no second derivative is needed."""
        r, slope = ex.fresh(N_DRAWS), partial(self.space.slope, energy)
        (u, v), i, j = (of[0], of[-1]), at[: len(of[0].shape)], at[len(of[0].shape) :]
        if len(of) == 1:
            drawn = Total(slope(self._seen("free", u), (r, *i)), r) if self.has_draws else 0
            return slope(self._seen("mean", u), at) + drawn
        total = slope(self._cov(u, v), at) + (slope(self._cov(u, v), (*j, *i)) if u == v else 0)
        for a, own, b, other in ((u, i, v, j), (v, j, u, i)) if self.has_draws else ():
            score = Entry(self._seen("score", a), r, *own)
            total += Total(score * slope(self._seen("free", b), (r, *other)), r) / 2
        return -total * (1 if not self.block.is_diagonal else ex.deltas(i, j) if u == v else 0)

    # Statements

    def _assemble(self, *words: str) -> Iterator[Statement]:
        """The vector, the matrix and a chain's coupling. A step also gets terms from the next."""
        nodes, space, joins, shapes = self.nodes, self.space, [], [n.shape for n in self.nodes]
        pairs = itertools.combinations_with_replacement(nodes, 2)
        between = [itertools.product(nodes, nodes)] if self.block.is_chain else []
        keys = [itertools.product(nodes), pairs, *between]
        for word, chosen in zip(words, keys, strict=False):
            pieces, whole = {}, self.whole(word, 1 if word == words[0] else 2)
            for of in chosen:
                at = fresh_indices(sum((n.shape for n in of), ()))
                earlier = [n.previous for n in of]
                if word == words[2]:
                    terms = self._terms((of[0], earlier[1]), at)  # only a move joins two steps
                    total = space.summed((t for t in terms if t[0] is Scope.NEXT), Scope.NEXT)
                else:
                    after = (pair for pair in self._terms(tuple(earlier), at) if pair[1] != 0)
                    total = space.summed(self._terms(of, at), self.level)
                    total += sum(space.row_sum(term, s, self.level, "after") for s, term in after)
                if total != 0 or set(of) == {nodes[0]}:
                    pieces[tuple(map(nodes.index, of))] = self.piece(word, *of)
                    yield Define(self.piece(word, *of), Tensor(total, *at))
            arguments = [pieces, shapes, [whole.level], word == words[1]]
            joins.append(Call("from_blocks", [whole], arguments))
        yield from () if self.is_vector else joins

    def _cut(self, *words: str) -> Iterator[Call]:
        for (word, of), piece in self.pieces.items():
            if word in words and not self.is_vector:
                place = tuple(map(self.nodes.index, of)), [node.shape for node in self.nodes]
                yield Call("block_of", [piece], [self.whole(word, len(of)), *place])

    def _from_moments(self) -> Iterator[Statement]:
        """The blocks and the draws that the means read."""
        yield from self._cut("mean", "cov", "cross")
        if self.has_draws:
            seed = self.space.unknowns.nodes.index(self.nodes[0])
            outputs = self.whole("free", 1), self.whole("score", 1)
            yield Call("draw", outputs, [N_DRAWS, seed, *self.moments, *self.before])
            yield from self._cut("free", "score")
        for node in self.block.transformed:
            yield Define(self.piece("values", node), self._mapped(node)[0])

    def _ascent(self) -> Call:
        level = Scope.SHARED if self.before else self.level
        words = ["gradient", "curvature", "cross_curvature"]
        slopes = list(self._assemble(*words))
        value = self.space.named("objective", (), level, self.nodes)
        terms = sp.Add.make_args(self.space.summed([*self._energies, *self.entropies()], level))
        total = sp.Add(*(term for term in terms if term.has(Named)))
        body = [*self._from_moments(), *self.space.with_held([Define(value, total), *slopes])]
        results = [value, self.whole(words[0], 1), self.whole(words[1]), *self._of_chain(words[2])]
        outputs, arguments = [*self.moments, *self.precisions], [self.moments[0], self.precisions]
        return Call("ascend", outputs, [*arguments, *self.before], self.moments, body, results)

    @cached_property
    def statements(self) -> list[Statement]:
        if not self.block.is_optimal:
            return [self._ascent(), *self._from_moments(), *self._sought_slopes()]
        arrays = self.space.with_held(self._assemble("linear", "precision", "coupling"))
        moments = solved(self.whole("linear", 1), self.precisions, self.moments)
        return [*arrays, *moments, *self._from_moments(), *self._solved_slopes()]

    def _sought_slopes(self) -> Iterator[Statement]:
        """A slope shifts the mean, so both are sought together unless the draws hold the mean."""
        moving = () if self.has_draws else self.nodes
        means = {(n,): self.piece("mean", node) for n, node in enumerate(moving)}
        if self.slopes:
            yield self.space.maximum([*means.values(), *self.slopes.values()], self._energies)
        if self.slopes and means and not self.is_vector:
            shapes = [node.shape for node in self.nodes]
            yield Call("from_blocks", self.moments[:1], [means, shapes, [self.level], False])

    def _solved_slopes(self) -> Iterator[Statement]:
        """They are -P⁻¹ times what joins the nodes to the outer ones in the precision."""
        for u, w in self.slopes:
            at = fresh_indices(u.shape + w.shape)
            link = self.space.summed(self._terms((u, w), at), self.level)
            yield Define(self.piece("link", u, w), Tensor(link, *at))
        for (u, w), array in self.slopes.items():
            i, j, total = fresh_indices(u.shape), fresh_indices(w.shape), sp.S.Zero
            for v, a in ((v, fresh_indices(v.shape)) for v in self.nodes):
                link = Entry(self.piece("link", v, w), *a, *j)
                total -= Total(self._cov(u, v, *i, *a) * link, *a)
            yield Define(array, Tensor(total, *i, *j))

    def entropies(self) -> list[Term]:
        """A later step of a chain counts given the one before it."""
        (_, cov, *cross), (i, j, a, b, c, d) = self.moments, fresh_indices([self.size] * 6)
        log_det = sp.log(cov) if self.is_scalar else LogDet(Entry(cov, i, j), i, j)
        terms = [(Scope.FIRST if cross else self.level, log_det / 2)]
        for between in cross:
            inverse = Inverse(Entry(cov.earlier, c, d), c, d, a, b)
            explained = Total(Entry(between, i, a) * inverse * Entry(between, j, b), a, b)
            terms.append((Scope.NEXT, LogDet(Entry(cov, i, j) - explained, i, j) / 2))
        size = self.space.sizes.get(self.size, self.size)
        log = sp.log(2 * sp.pi * sp.E, evaluate=False)
        return [*terms, (self.level, size * log / 2), *self._jacobians()]


def solved(linear: Named, precisions: Sequence[Named], moments: Sequence[Named]) -> list[Statement]:
    """The moments of q(x) ∝ exp(bᵀx - xᵀPx / 2). A chain has two precisions and three moments."""
    if precisions[1:]:
        return [Call("smooth", moments, [linear, *precisions, BEFORE])]
    if not linear.axes:
        return [Define(moments[1], 1 / precisions[0]), Define(moments[0], linear * moments[1])]
    (mean, cov), (i, j, a, b) = moments, fresh_indices(linear.axes * 4)
    inverse = Define(cov, Tensor(Inverse(Entry(precisions[0], a, b), a, b, i, j), i, j))
    return [inverse, Define(mean, Tensor(Total(Entry(cov, i, j) * Entry(linear, j), j), i))]
