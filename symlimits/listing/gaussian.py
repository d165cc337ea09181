"""A joint Gaussian block in a listing: solved if the log joint is quadratic, and else ascended."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import sympy as sp

from ..derive.expectations.rules import covariance, mean_slot
from ..derive.posterior.exponential_form import entry_of
from ..derive.posterior.free_form import draws_of
from ..derive.posterior.gaussian import GaussianBlock
from ..derive.program import SolveGaussian, update_of
from ..expressions import (
    Entry,
    Index,
    Inverse,
    LogDet,
    Scope,
    Tensor,
    Total,
    Variable,
    deltas,
    fresh,
    fresh_indices,
    multiply_out,
)
from ..graph import Node
from .statements import BEFORE, Call, Define, Local, Named, Statement
from .workspace import N_DRAWS, Part, Workspace

# The terms of each scope in an entry of the linear term, for one variable, or of the precision.
Terms = Callable[[tuple[Variable, ...], Sequence[Index]], list[tuple[Scope, sp.Expr]]]

# By its word: an array's letter, its number of axes, its domain and its meaning.
_ARRAYS = {
    "mean": ("m", 1, "real", "mean"),
    "cov": ("S", 2, "spd", "covariance"),
    "cross": ("C", 2, "real", "covariance with the step before"),
    "linear": ("b", 1, "real", "linear coefficient"),
    "precision": ("P", 2, "spd", "precision"),
    "coupling": ("O", 2, "real", "block of the precision between a step and the one before"),
    "gradient": ("g", 1, "real", "gradient in the mean"),
    "curvature": ("G", 2, "spd", "mean negative Hessian"),
    "cross_curvature": ("B", 2, "real", "same between a step and the one before"),
    "free": ("u", 1, "real", ""),
    "score": (r"\zeta", 1, "real", ""),
}


class GaussianPart(Part):
    """The entries of the nodes lie end to end in one vector. `pieces` are the blocks of its arrays."""

    block: GaussianBlock

    def __init__(self, space: Workspace, block: GaussianBlock, number: int) -> None:
        super().__init__(space, block)
        self.program, self.number, nodes = update_of(space.unknowns, block), number, block.nodes
        self.is_solved = isinstance(self.program.kernel, SolveGaussian)
        self.is_vector = len(nodes) == len(nodes[0].shape) == 1
        count = sp.Add(*(sp.Mul(*node.shape) for node in nodes))
        self.size = (
            count if self.is_vector else space.size(f"i: entries of {nodes[0].name}", "E", count)
        )
        self.node_of = {v: node for node in nodes for v in (node, node.previous) if v is not None}
        self.pieces: dict[tuple[str, tuple[Node, ...]], Named] = {}
        self.moments = [self.whole(word) for word in ["mean", "cov", "cross"][: 2 + block.is_chain]]
        self.natural = [
            self.whole(word) for word in ["precision", "coupling"][: 1 + block.is_chain]
        ]
        self.draws: dict[Node, Named] = {}
        for factor in space.unknowns.factors_holding(nodes):
            held = [v for v in block.stacked if v == factor.node or v in factor.variables]
            for v in held:
                space.slots[mean_slot(v)] = partial(Entry, self._seen("mean", v))
            for u, v in itertools.product(held, repeat=2):
                array, swapped = self._covariance(u, v)
                space.slots[covariance(mean_slot(u), mean_slot(v))] = partial(
                    _entry, array, len(u.shape) * swapped
                )
        self.stored = [*dict.fromkeys([*self.moments, *self.pieces.values()])]
        self.stored += [] if self.is_solved else self.natural

    def add_draws(self) -> None:
        for v, node in self.node_of.items():
            values = self.piece("free", node)
            if node in self.block.transformed:
                values = self.space.named(
                    "draws",
                    "x",
                    values.axes,
                    self.level,
                    [node],
                    node.domain,
                    "value in each draw",
                    [N_DRAWS],
                )
            self.draws[node] = values
            self.space.slots[draws_of(v)] = partial(Entry, values if v == node else values.earlier)
        self.stored += dict.fromkeys(
            [*self.draws.values(), *(self.piece("free", n) for n in self.nodes)]
        )

    # Names

    def _named(self, word: str, axes: Sequence[sp.Expr], of: Sequence[Node], whole: bool) -> Named:
        letter, _, domain, meaning = _ARRAYS[word]
        level = Scope.NEXT if word.startswith(("cross", "coupling")) else self.level
        stacks = [N_DRAWS] if word in ("free", "score") else []
        if whole and not self.is_vector:
            word, letter = f"joint_{word}", rf"\mathbf{{{letter}}}"
        elif not (len(set(of)) == len(of[0].shape) == 1):
            domain = "positive" if domain == "spd" and len(set(of)) == 1 and not axes else "real"
        return self.space.named(word, letter, [*stacks, *axes], level, of, domain, meaning, stacks)

    def whole(self, word: str) -> Named:
        return self._named(word, [self.size] * _ARRAYS[word][1], self.nodes, True)

    def piece(self, word: str, *of: Node) -> Named:
        array = self._named(word, sum((node.shape for node in of), ()), of, False)
        return self.pieces.setdefault((word, of), array)

    def _seen(self, word: str, *of: Variable) -> Named:
        """The piece for these variables, which are all at one step."""
        array = self.piece(word, *map(self.node_of.get, of))
        return array if of[0] in self.nodes else array.earlier

    def _covariance(self, u: Variable, v: Variable) -> tuple[Named, bool]:
        """The array that holds Cov(u, v), and whether it has the axes of v first."""
        first, second = sorted((u, v), key=self.block.stacked.index)
        if (first in self.nodes) == (second in self.nodes):
            return self._seen("cov", first, second), first != u
        return self.piece("cross", first, self.node_of[second]), first != u

    # Statements

    def _key(self, of: Sequence[Node]) -> tuple[int, ...]:
        return tuple(map(self.nodes.index, of))

    def _cut(self, *words: str) -> Iterator[Call]:
        shapes = [node.shape for node in self.nodes]
        for (word, of), piece in self.pieces.items():
            if word in words and not self.is_vector:
                yield Call("block_of", [piece], [self.whole(word), self._key(of), shapes])

    def _assemble(self, terms: Terms, words: Sequence[str]) -> Iterator[Statement]:
        """The vector, the matrix and a chain's coupling. Each step also gets terms from the next."""
        nodes, space, joins = self.nodes, self.space, []
        pairs = itertools.combinations_with_replacement(nodes, 2)
        keys = itertools.product(nodes), pairs, itertools.product(nodes, repeat=2)
        for word, chosen in zip(words[: 2 + self.block.is_chain], keys, strict=False):
            pieces = {}
            for of in chosen:
                at = fresh_indices(sum((node.shape for node in of), ()))
                if word == words[2]:
                    parts = [term for _, term in terms((of[0], of[1].previous), at)]
                else:
                    after = terms(tuple(node.previous for node in of), at)
                    parts = [space.summed(term, scope, self.level) for scope, term in terms(of, at)]
                    parts += [
                        space.summed(term, scope, self.level, "after") for scope, term in after
                    ]
                if (total := sp.Add(*parts)) != 0 or set(of) == {nodes[0]}:
                    pieces[self._key(of)] = self.piece(word, *of)
                    yield Define(self.piece(word, *of), Tensor(total, *at))
            whole, shapes = self.whole(word), [node.shape for node in nodes]
            joins.append(
                Call("from_blocks", [whole], [pieces, shapes, (whole.level,), word == words[1]])
            )
        yield from () if self.is_vector else joins

    def _solve(self) -> Iterator[Statement]:
        parts = self.program.kernel.parts

        def terms(of: tuple[Variable, ...], at: Sequence[Index]) -> list[tuple[Scope, sp.Expr]]:
            arrays = (
                (s.scope, s.arrays[parts[of]])
                for s in self.program.sums
                if parts.get(of) in s.arrays
            )
            tidy = multiply_out if of[1:] else sp.S
            return [(scope, self.space.mean_of(tidy(entry_of(a, at)))) for scope, a in arrays]

        yield from self._assemble(terms, ["linear", "precision", "coupling"])
        if self.block.is_chain:
            yield Call("smooth", self.moments, [self.whole("linear"), *self.natural, BEFORE])
        else:
            yield from solved(self.whole("linear"), *self.natural, *self.moments)

    def _from_moments(self) -> Iterator[Statement]:
        """The blocks and the draws that the means read."""
        yield from self._cut("mean", "cov", "cross")
        if self.draws:
            chain = [BEFORE] if self.block.is_chain else []
            arguments = [N_DRAWS, self.number, *self.moments, *chain]
            yield Call("draw", [self.whole("free"), self.whole("score")], arguments)
            yield from self._cut("free", "score")
        for node in self.block.transformed:
            yield Define(self.draws[node], self._mapped(node)[0])

    def _mapped(self, v: Variable) -> tuple[sp.Expr, sp.Expr]:
        """The array of a variable's draws, and the mean of their log Jacobian."""
        r, at = fresh(N_DRAWS), fresh_indices(v.axes)
        value, log = self.space.constrained(
            self.node_of[v], partial(Entry, self._seen("free", v), r), at
        )
        return Tensor(value, r, *at), Total(log, r, *at) / N_DRAWS

    def _ascend(self) -> Iterator[Statement]:
        space, block = self.space, self.block
        energies = [
            (s.scope, space.mean_of(array))
            for s in self.program.sums
            for array in s.arrays.values()
        ]
        jacobians = [(self.level, self._mapped(node)[1]) for node in block.transformed]
        through = {
            self.draws[node] if v == node else self.draws[node].earlier: self._mapped(v)[0]
            for v, node in self.node_of.items()
            if node in block.transformed
        }

        def entry(energy: sp.Expr, of: tuple[Variable, ...], at: Sequence[Index]) -> sp.Expr:
            """By Price's theorem, and for draws by Stein's lemma, no second derivative is needed."""
            r, slope = fresh(N_DRAWS), partial(space.slope, energy, through=through)
            i, j = at[: len(of[0].shape)], at[len(of[0].shape) :]

            def of_draw(v: Variable, own: Sequence[Index]) -> sp.Expr:
                return slope(self._seen("free", v), (r, *own)) if self.draws else sp.S.Zero

            if len(of) == 1:
                return slope(self._seen("mean", *of), at) + Total(of_draw(*of, at), r)
            (u, v), (array, _) = of, self._covariance(*of)
            total = slope(array, at) + (slope(array, (*j, *i)) if u == v else 0)
            for a, own, b, other in ((u, i, v, j), (v, j, u, i)) if self.draws else ():
                total += Total(Entry(self._seen("score", a), r, *own) * of_draw(b, other), r) / 2
            return -total if not block.is_diagonal else -total * (deltas(i, j) if u == v else 0)

        def terms(of: tuple[Variable, ...], at: Sequence[Index]) -> list[tuple[Scope, sp.Expr]]:
            return [
                (scope, entry(e, of, at)) for scope, e in energies + jacobians if None not in of
            ]

        words, kept = ["gradient", "curvature", "cross_curvature"], dict(self.pieces)
        slopes = list(self._assemble(terms, words))
        self.pieces = {key: a for key, a in self.pieces.items() if key in kept or key[0] == "score"}
        level = Scope.SHARED if block.is_chain else self.level
        value = space.named("value", "U", (), level, self.nodes, meaning="share of the free energy")
        total = sp.Add(
            *(space.summed(term, scope, level) for scope, term in energies + self._entropies())
        )
        total = sp.Add(*(term for term in sp.Add.make_args(total) if term.has(Named)))
        body = [*self._from_moments(), *space.with_held([Define(value, total), *slopes])]
        results = [value, *map(self.whole, words[: 2 + block.is_chain])]
        arguments = [self.moments[0], self.natural, *([BEFORE] if block.is_chain else [])]
        yield Call(
            "ascend",
            [*self.moments, *self.natural],
            arguments,
            Local("objective", self.moments, body, results),
        )

    def update(self) -> list[Statement]:
        return [
            *(self.space.with_held(self._solve()) if self.is_solved else self._ascend()),
            *self._from_moments(),
        ]

    def _entropies(self) -> list[tuple[Scope, sp.Expr]]:
        """A later step of a chain counts given the one before it."""
        (_, cov, *cross), (i, j, a, b, c, d) = self.moments, fresh_indices([self.size] * 6)
        terms = [(Scope.FIRST if cross else self.level, LogDet(Entry(cov, i, j), i, j) / 2)]
        for between in cross:
            inverse = Inverse(Entry(cov.earlier, c, d), c, d, a, b)
            explained = Total(Entry(between, i, a) * inverse * Entry(between, j, b), a, b)
            terms.append((Scope.NEXT, LogDet(Entry(cov, i, j) - explained, i, j) / 2))
        constant = (
            self.space.sizes.get(self.size, self.size)
            * sp.log(2 * sp.pi * sp.E, evaluate=False)
            / 2
        )
        return [
            *terms,
            (self.level, constant),
            *((self.level, self._mapped(n)[1]) for n in self.block.transformed),
        ]

    def entropy(self) -> sp.Expr:
        return sp.Add(*(self.space.summed(term, scope) for scope, term in self._entropies()))


def solved(linear: Named, precision: Named, mean: Named, cov: Named) -> list[Define]:
    """The moments of q(x) ∝ exp(hᵀx - xᵀPx / 2)."""
    i, j, a, b = fresh_indices(linear.axes * 4)
    return [
        Define(cov, Tensor(Inverse(Entry(precision, a, b), a, b, i, j), i, j)),
        Define(mean, Tensor(Total(Entry(cov, i, j) * Entry(linear, j), j), i)),
    ]


def _entry(array: Named, turn: int, *at: sp.Expr) -> sp.Expr:
    """With the first `turn` indices moved to the end."""
    return Entry(array, *at[turn:], *at[:turn])
