"""The pass that recovers matrix notation from indices. Where it cannot, it answers None.

Scalar parts stay in index form: the layout comes back here when it meets their sums.
"""

import itertools
from collections.abc import Collection, Sequence
from contextlib import suppress

import sympy as sp

from .. import expressions as ex
from ..expressions import Delta, Entry, Index, Inverse, Seen, Total, canonical_order, free_indices
from . import algebra as al
from .notation import New, Partial
from .sums import MEANS, around

Axes = tuple[Index, ...]
Factors = list[sp.Expr]

LARGEST_GRID = 6
_MOST_INDICES = 8  # the search over which sums keep their Σ is exponential


class NoMatrixForm(Exception):
    """The part at hand cannot be written without its indices."""


class MatrixPass:
    """`stacks` are the dims along which an array may be sliced, as in μ_k."""

    def __init__(self, stacks: Collection[sp.Expr]) -> None:
        self.stacks = stacks
        self.picked: set[Index] = set()

    def array(self, entry: sp.Expr, axes: Axes) -> sp.Expr | None:
        """The vector or matrix that has this entry at `axes`."""
        try:
            return self._view(entry, axes) if len(axes) <= 2 else None
        except NoMatrixForm:
            return None

    def whole(self, binder: ex.Binder) -> sp.Expr:
        """The array whose entries a binder holds. If it has no matrix form, it is listed."""
        axes, entry = binder.open()
        written = self.array(entry, axes)
        return al.Listed(entry, *axes) if written is None else written

    def total(self, total: Total, axes: Axes = ()) -> sp.Expr:
        """A sum, with as few Σ signs as possible."""
        bound, body = total.open()
        return self._sum(list(sp.Mul.make_args(body)), bound, axes)

    def _view(self, expr: sp.Expr, axes: Axes) -> sp.Expr:
        if not axes or expr is sp.S.Zero:
            return expr
        if _picks_entries(expr, axes):
            places = itertools.product(*(map(sp.Integer, range(axis.size)) for axis in axes))
            cells = [ex.substitute(expr, dict(zip(axes, at, strict=True))) for at in places]
            sign = -1 if all(cell.could_extract_minus_sign() for cell in cells) else 1
            return sign * al.Cells(axes[1].size if axes[1:] else 1, *(sign * c for c in cells))
        if expr.is_Add:
            return sp.Add(*(self._view(term, axes) for term in expr.args))
        if expr.is_Mul or not free_indices(expr).issuperset(axes):
            return self._product(list(sp.Mul.make_args(expr)), (), axes)
        if isinstance(expr, Entry):
            return self._entry(expr, axes)
        if isinstance(expr, Total):
            return self.total(expr, axes)
        if isinstance(expr, MEANS):
            return around(expr, self._view(expr.args[0], axes))
        if isinstance(expr, Delta) and len(axes) == 2:
            return al.Identity(axes[0].size)
        if isinstance(expr, Inverse) and free_indices(expr.body).isdisjoint(axes):
            return self._inverse(expr, axes)
        if isinstance(expr, New | Partial):
            whole = self._view(expr.args[-1], axes)
            if isinstance(whole, al.Transposed):
                return al.Transposed(expr.func(*expr.args[:-1], whole.args[0]))
            if isinstance(whole, al.Whole):
                return expr.func(*expr.args[:-1], whole)
        if len(axes) == 1:
            return self._function(expr, axes)
        raise NoMatrixForm

    def _entry(self, entry: Entry, axes: Axes) -> sp.Expr:
        base, at = entry.base, entry.indices
        if base.states is not None or isinstance(base, Seen) or free_indices(base) & set(axes):
            raise NoMatrixForm
        if len(axes) == 1 and at[-2:] == axes * 2:
            return al.DiagonalOf(self._slice(base, at[:-2], axes * 2))
        whole = self._slice(base, at[: -len(axes)], axes)
        if at[-len(axes) :] == axes or (base.domain == "spd" and at[-2:] == axes[::-1]):
            return whole
        if at[-len(axes) :] == axes[::-1]:
            return al.Transposed(whole)
        raise NoMatrixForm

    def _slice(self, base: sp.Expr, leading: Sequence[sp.Expr], axes: Axes) -> sp.Expr:
        # The rows of a stack are things of their own. The row W_d of a linear map would be misread.
        for index in leading:
            named = not isinstance(index, Index) or index in self.picked
            if index in axes or not (named or index.size in self.stacks):
                raise NoMatrixForm
        return al.Whole(base, *leading)

    def _inverse(self, inverse: Inverse, axes: Axes) -> sp.Expr:
        if set(inverse.outer) != set(axes):
            raise NoMatrixForm
        matrix = al.Inverted(self.whole(inverse))
        return matrix if len(axes) == 2 else al.DiagonalOf(matrix)

    def _function(self, expr: sp.Expr, axes: Axes) -> sp.Expr:
        """A function of each entry of a vector. Of a matrix it would read as something else."""
        if isinstance(expr, sp.exp):
            for term in sp.Add.make_args(expr.args[0]):
                logits = expr.args[0] - term
                if isinstance(-term, ex.LogSumExp) and (-term).at(*axes) == logits:
                    return al.Softmax(self._view(logits, axes))
        named = isinstance(expr, sp.Function) and not isinstance(expr, sp.Abs)
        if named and len(expr.args) == 1 and not hasattr(expr, "_sympystr"):
            return expr.func(self._view(expr.args[0], axes), evaluate=False)
        raise NoMatrixForm

    def _sum(self, factors: Factors, bound: Axes, axes: Axes) -> sp.Expr:
        if not bound:
            return self._view(sp.Mul(*factors), axes)
        for factor in factors:  # a bracket that is no matrix may be a sum of products of them
            if axes and factor.is_Add and len(free_indices(factor) & {*bound, *axes}) > 2:
                rest = [other for other in factors if other is not factor]
                terms = (Total(sp.Mul(*rest, term), *bound) for term in factor.args)
                return self._view(sp.Add(*terms), axes)
        for factor in factors:
            rest = [other for other in factors if other is not factor]
            shared = frozenset().union(*map(free_indices, rest))
            if _is_indicator(factor) and (state := factor.indices[-1]) in bound:
                at = factor.indices[:-1]  # of one entry z_m of an array. A sum over m stays a Σ.
                if set(at).isdisjoint((state, *axes)):
                    kept = tuple(index for index in bound if index in at)
                    self.picked.update((state, *kept))
                    inside = self._sum(rest, _without(bound, [state, *kept]), axes)
                    picked = al.Picked(inside, state, factor.base, *at)
                    return al.Over(picked, *kept) if kept else picked
            own = tuple(i for i in bound if i not in shared and i in free_indices(factor))
            if isinstance(factor, MEANS) and own:
                inner = around(factor, Total.close(factor.args[0], own))
                return self._sum([*rest, inner], _without(bound, own), axes)
        # A sum over the things in a stack is the first to keep its Σ.
        order = sorted(bound, key=lambda index: index.size not in self.stacks)
        for count in range(len(bound) if len(bound) <= _MOST_INDICES else 0):
            for kept in itertools.combinations(order, count):
                with suppress(NoMatrixForm):
                    written = self._product(factors, _without(bound, kept), axes)
                    return al.Over(written, *kept) if kept else written
        return al.Over(self._view(sp.Mul(*factors), axes), *order)

    def _product(self, factors: Factors, bound: Axes, axes: Axes) -> sp.Expr:
        """Follow the indices from factor to factor, along paths and round loops."""
        active = frozenset(bound + axes)
        scale = [factor for factor in factors if free_indices(factor).isdisjoint(active)]
        left = sorted((f for f in factors if f not in scale), key=canonical_order)
        if any(len(free_indices(factor) & active) > 2 for factor in left):
            raise NoMatrixForm
        walk = _Walk(self, left, active)
        return sp.Mul(*scale, walk.between(axes), *walk.numbers())


class _Walk:
    """Uses up the factors of a product: those with one active index are vectors, two matrices."""

    def __init__(self, owner: MatrixPass, factors: Factors, active: frozenset[Index]) -> None:
        self.view, self.left, self.active = owner._view, factors, active

    def between(self, axes: Axes) -> sp.Expr:
        """The part that hangs from the axes of the result."""
        if not axes:
            return sp.S.One
        links, end = self._follow(axes[0], axes, first=True)
        if len(axes) == 2 and end is None:
            row, _ = self._follow(axes[1], axes, first=True, backwards=True)
            links += row[::-1]
        if len(links) > 1:
            links = [link for link in links if not isinstance(link, al.Identity)]
        return al.chain(links)

    def numbers(self) -> Factors:
        """The rest: norms, traces and quadratic forms."""
        found = []
        while self.left:
            if (alone := self._alone()) is not None:
                found.append(alone)
                continue
            before, options = self.left, []
            for start in sorted(self._indices(*before), key=canonical_order):
                self.left = before
                for edge in self._edges(start) or [None]:
                    self.left = list(before)
                    with suppress(NoMatrixForm):
                        options.append((self._number_from(start, edge), self.left))
            if not options:
                raise NoMatrixForm
            best, self.left = min(options, key=lambda option: _awkwardness(option[0]))
            found.append(best)
        return found

    def _alone(self) -> sp.Expr | None:
        """A norm or a trace, from a factor that shares no index."""
        for factor in self.left:
            own = tuple(sorted(self._indices(factor), key=canonical_order))
            rest = [other for other in self.left if other is not factor]
            if self._indices(*rest).isdisjoint(own):
                self.left = rest
                return self._norm(factor, own)
        return None

    def _norm(self, factor: sp.Expr, own: Axes) -> sp.Expr:
        if factor.is_Pow and factor.exp == 2:
            options = (self.view(factor.base, axes) for axes in {own: 0, own[::-1]: 0})
            array = min(options, key=_awkwardness)
            if not array.has(al.DiagonalOf, al.Ones):
                return al.Norm(array, 2 if len(own) == 1 else 0)
        elif len(own) == 1 and isinstance(factor, sp.Abs):
            return al.Norm(self.view(factor.args[0], own), 1)
        elif len(own) == 1 and isinstance(factor, Entry | Inverse):
            diagonal = self.view(factor, own)
            if isinstance(diagonal, al.DiagonalOf):
                return al.Trace(diagonal.args[0])
        raise NoMatrixForm

    def _number_from(self, start: Index, edge: sp.Expr | None) -> sp.Expr:
        edges, vectors = self._edges(start), self._vectors(start)
        if len(edges) == 2:
            self.left.remove(edge)
            (after,) = self._indices(edge) - {start}
            links, end = self._follow(after, (start,))
            if end is None:
                raise NoMatrixForm
            links.insert(0, self.view(edge, (start, after)))
            loop, scale = ex.split_product(al.chain(links), al.is_array)
            return scale * al.Trace(loop)
        if len(vectors) + len(edges) != 2:
            raise NoMatrixForm
        self.left.remove(vectors[0])
        links, _ = self._follow(start, ())
        links.insert(0, al.transposed(self.view(vectors[0], (start,))))
        # Σ_d y_d log p_d says more than yᵀ log p.
        odd = al.Ones, al.Entrywise, al.DiagonalOf, al.Softmax
        if any(link.has(*odd) for link in links) or (not edges and _holds_function(links)):
            raise NoMatrixForm
        return al.chain(links, al.Inner)

    def _follow(
        self, index: Index, ends: Axes, first: bool = False, backwards: bool = False
    ) -> tuple[Factors, Index | None]:
        """The links from `index` to one of `ends`, or to a vector, which ends at None."""
        links: Factors = []
        while True:
            edges, vectors = self._edges(index), self._vectors(index)
            arrived = index in ends and not first
            if len(edges) > (0 if arrived else 1):
                raise NoMatrixForm
            self.left = [f for f in self.left if f not in vectors and f not in edges]
            if not edges and not arrived:
                if not vectors and not first:
                    raise NoMatrixForm
                column = self._column(vectors, index)
                return [*links, al.transposed(column) if backwards else column], None
            links += [self._diagonal(vector, index) for vector in vectors]
            if arrived:
                return links, index
            if vectors and len(ends) == 1 and first:  # a scaled vector is no diagonal matrix
                raise NoMatrixForm
            (after,) = self._indices(edges[0]) - {index}
            links.append(self.view(edges[0], (after, index) if backwards else (index, after)))
            index, first = after, False

    def _column(self, vectors: Factors, index: Index) -> sp.Expr:
        if not vectors:
            return al.Ones(index.size)
        powers = [vector for vector in vectors if vector.is_Pow and vector.exp == -1]
        plain = [self.view(vector, (index,)) for vector in vectors if vector not in powers]
        if not plain:
            raise NoMatrixForm
        diagonals = [self._diagonal(power, index) for power in powers]
        return al.chain([*diagonals, al.chain(plain, al.Entrywise)])

    def _diagonal(self, vector: sp.Expr, index: Index) -> sp.Expr:
        base, power = vector.args if vector.is_Pow and vector.exp.is_Rational else (vector, 1)
        return al.Diagonal(self.view(base, (index,)), power)

    def _indices(self, *factors: sp.Expr) -> frozenset[Index]:
        return self.active.intersection(itertools.chain(*map(free_indices, factors)))

    def _vectors(self, index: Index) -> Factors:
        return [factor for factor in self.left if self._indices(factor) == {index}]

    def _edges(self, index: Index) -> Factors:
        return [factor for factor in self.left if self._indices(factor) > {index}]


def _picks_entries(expr: sp.Expr, axes: Axes) -> bool:
    """Whether it is a small array whose entries have a formula each, as for b[0] + b[1] x."""
    if not all(axis.size.is_Integer and axis.size <= LARGEST_GRID for axis in axes):
        return False
    deltas = (set(delta.args) for delta in expr.atoms(Delta))
    return any(any(i.is_Integer for i in pair) and pair & set(axes) for pair in deltas)


def _is_indicator(factor: sp.Expr) -> bool:
    return isinstance(factor, Entry) and factor.base.states is not None


def _without(indices: Axes, gone: Collection[Index]) -> Axes:
    return tuple(index for index in indices if index not in gone)


def _holds_function(links: Factors) -> bool:
    return any(al.is_array(part) for link in links for part in link.atoms(sp.Function))


def _awkwardness(written: sp.Expr) -> tuple[int, bool]:
    """Of equal forms, the one with fewer transposes; then the one with an inverse in front."""
    product = next((p for p in sp.preorder_traversal(written) if isinstance(p, al.Chain)), None)
    inverse_first = product is not None and isinstance(product.args[0], al.Inverted)
    return written.count(al.Transposed), not inverse_first
