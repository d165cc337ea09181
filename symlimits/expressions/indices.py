"""Indices, indexed entries, and the base of every node that binds an index."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cmp_to_key, lru_cache
from typing import Any, Self

import numpy as np
import sympy as sp
from sympy.core.symbol import Str
from sympy.printing.pretty.stringpict import prettyForm

from ..errors import SymlimitsError
from .budget import spend
from .powers import build
from .symbols import DISCRETE_DOMAINS, PRINTERS, Constant, Variable, exact

# Expressions travel to other processes, whose own fresh indices must not meet these.
_serials = itertools.count(int.from_bytes(os.urandom(4)) * 10**12)
canonical_order = cmp_to_key(sp.Basic.compare)


class Formula(sp.Expr):
    """A real scalar node of ours inside a sympy expression."""

    is_commutative = True
    is_real = True
    is_number = False

    def summed_over(self, index: "Index") -> sp.Expr | None:
        """The sum of this node over one of its indices, if that is known."""
        return None

    def contracted(self, others: list[sp.Expr], bound: tuple["Index", ...]) -> "Rewritten":
        """A simpler form of the sum over `bound` of this node times `others`, if it knows one."""
        return None

    def _latex(self, printer: Any) -> str:
        return PRINTERS["latex"](self, printer)

    def _sympystr(self, printer: Any) -> str:
        return PRINTERS["text"](self, printer)

    def _pretty(self, printer: Any) -> Any:
        return prettyForm(f"({self})")

    def _pythoncode(self, printer: Any) -> str:
        raise SymlimitsError(
            f"sympy.lambdify cannot write {self}. Use sl.to_numpy or sl.to_mpmath."
        )

    _numpycode = _mpmathcode = _lambdacode = _pythoncode


class SignedAsBody(Formula):
    """A node that is positive or nonnegative if its body is, such as a sum or a mean."""

    def _eval_is_positive(self) -> bool | None:
        return self.body.is_positive or None

    def _eval_is_nonnegative(self) -> bool | None:
        return self.body.is_nonnegative or None


class Index(Formula):
    """An index that runs from 0 to `size` - 1.

    A bound index is labelled by the height of its binder, so two sums that differ only in their
    index are equal. Code works on fresh indices, which nothing can capture.
    """

    is_integer = True
    is_nonnegative = True

    @property
    def label(self) -> str:
        return self.args[0].name

    @property
    def size(self) -> sp.Expr:
        return self.args[1]

    @property
    def is_fresh(self) -> bool:
        return self.label[0] == "i"


# The body and the indices of a sum after a rewrite, or None if the rewrite does not apply.
Rewritten = tuple[sp.Expr, tuple[Index, ...]] | None


def fresh(size: sp.Expr) -> Index:
    return Index(Str(f"i{next(_serials):022d}"), size)


@lru_cache(maxsize=4096)
def _bound_index(level: int, position: int, size: sp.Expr) -> Index:
    """One object for each, so that comparing two equal sums is quick."""
    return Index(Str(f"b{level:03d}.{position:02d}"), size)


def fresh_indices(shape: Iterable[sp.Expr]) -> tuple[Index, ...]:
    return tuple(map(fresh, shape))


class Delta(Formula):
    """1 where two indices are equal, else 0."""

    is_nonnegative = True

    def __new__(cls, left: Any, right: Any) -> sp.Expr:
        left, right = sorted((sp.S(left), sp.S(right)), key=canonical_order)
        if left == right:
            return sp.S.One
        if left.is_Integer and right.is_Integer:
            return sp.S.Zero
        return sp.Expr.__new__(cls, left, right)

    def _eval_power(self, exponent: sp.Expr) -> sp.Expr | None:
        return self if exponent.is_positive else None


def deltas(left: Iterable[Any], right: Iterable[Any]) -> sp.Expr:
    return sp.Mul(*itertools.starmap(Delta, zip(left, right, strict=True)))


class Entry(Formula):
    """One entry of an array. For a categorical variable, `Entry(c, m, k)` is 1 where c_m = k."""

    is_symbol = True
    _diff_wrt = True
    of_value: Callable[[Any, tuple[sp.Expr, ...]], sp.Expr]  # attached by `operators.py`

    def __new__(cls, base: Any, *indices: Any) -> sp.Expr:
        if not indices:
            return base
        at = tuple(map(sp.S, indices))
        if isinstance(base, sp.Mul) and base.has(sp.Dummy):  # a simultaneous `subs` is under way
            return sp.Expr.__new__(cls, base, *at)
        if not hasattr(base, "axes"):  # `subs` put a value in the array's place
            return cls.of_value(base, at)
        if isinstance(base, Constant) and all(index.is_Integer for index in at):
            return exact(base.value[tuple(map(int, at))])
        if base.domain == "spd":
            at = (*at[:-2], *sorted(at[-2:], key=canonical_order))
        return sp.Expr.__new__(cls, base, *at)

    @property
    def base(self) -> Any:
        return self.args[0]

    @property
    def indices(self) -> tuple[sp.Expr, ...]:
        return self.args[1:]

    def _eval_is_positive(self) -> bool | None:
        domain = getattr(self.base, "domain", None)
        diagonal = domain == "spd" and self.args[-1] == self.args[-2]
        return diagonal or domain in ("positive", "unit", "simplex") or None

    def _eval_is_nonnegative(self) -> bool | None:
        return getattr(self.base, "domain", None) in ("nonnegative", *DISCRETE_DOMAINS) or None

    def _eval_power(self, exponent: sp.Expr) -> sp.Expr | None:
        indicator = getattr(self.base, "domain", None) in ("binary", "categorical")
        return self if indicator and exponent.is_positive else None

    def summed_over(self, index: Index) -> sp.Expr | None:
        domain = getattr(self.base, "domain", None)
        normalised = domain in ("simplex", "categorical") and self.args[-1] == index
        elsewhere = any(index in free_indices(arg) for arg in self.args[:-1])
        return sp.S.One if normalised and not elsewhere else None

    def selects(self, other: "Entry") -> sp.Expr:
        """1 where `other`, an entry of the same array, is this very number."""
        same = deltas(self.indices, other.indices)
        if self.base.domain == "spd" and other.args[-1] != other.args[-2]:
            same += deltas(self.indices, (*other.indices[:-2], other.args[-1], other.args[-2]))
        return same

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Basic | None:
        if isinstance(old, Entry) and old.base == self.base:
            here = self.selects(old)
            return here * new + (1 - here) * self
        named = isinstance(old, sp.Symbol) and old.name == getattr(self.base, "name", None)
        if named and self.base.states is not None and not isinstance(new, Variable):
            return Delta(self.indices[-1], self.of_value(new, self.indices[:-1]))
        return None


class Binder(Formula):
    """A node with args (body, *bound indices, *outer indices)."""

    outer_count = 0

    @property
    def body(self) -> sp.Expr:
        return self.args[0]

    @property
    def bound(self) -> tuple[Index, ...]:
        return self.args[1 : len(self.args) - self.outer_count]

    @property
    def outer(self) -> tuple[sp.Expr, ...]:
        return self.args[len(self.args) - self.outer_count :]

    def __new__(cls, body: Any, *args: Any) -> sp.Expr:
        split = len(args) - cls.outer_count
        body, bound = sp.S(body), args[:split]
        if not all(index.is_fresh for index in bound):  # sympy is rebuilding this node
            renamed = fresh_indices(index.size for index in bound)
            body, bound = relabel(body, dict(zip(bound, renamed, strict=True))), renamed
        return cls.build(body, bound, tuple(map(sp.S, args[split:])))

    @classmethod
    def build(cls, body: sp.Expr, bound: tuple[Index, ...], outer: tuple[Any, ...]) -> sp.Expr:
        """Simplify, given fresh bound indices."""
        return cls.close(body, bound, outer)

    @classmethod
    def close(cls, body: sp.Expr, bound: tuple[Index, ...], outer: tuple[Any, ...] = ()) -> Self:
        """Bind the indices under their canonical labels, with no simplification."""
        level = height(body) + 1
        taken = {index.label[:4] for index in free_indices(body)}
        while f"b{level:03d}" in taken:
            level += 1
        labelled = [_bound_index(level, n, i.size) for n, i in enumerate(bound)]
        body = relabel(body, dict(zip(bound, labelled, strict=True)))
        return sp.Expr.__new__(cls, body, *labelled, *outer)

    def open(self) -> tuple[tuple[Index, ...], sp.Expr]:
        """Fresh indices, and the body in terms of them."""
        indices = fresh_indices(index.size for index in self.bound)
        return indices, relabel(self.body, dict(zip(self.bound, indices, strict=True)))

    def at(self, *values: Any) -> sp.Expr:
        """The body at these values of the bound indices."""
        return substitute(self.body, dict(zip(self.bound, map(sp.S, values), strict=True)))

    def entries(self) -> np.ndarray | None:
        """The body at every value of the bound indices, if their sizes are numbers."""
        if not all(index.size.is_Integer for index in self.bound):
            return None
        values = np.empty([int(index.size) for index in self.bound], dtype=object)
        for position in np.ndindex(values.shape):
            values[position] = self.at(*position)
        return values

    def write_out(self, entries: np.ndarray) -> sp.Expr | None:
        """This node in plain sympy, from its entries."""
        return None

    def doit(self, **hints: Any) -> sp.Expr:
        entries = self.entries()
        written = None if entries is None else self.write_out(entries)
        return super().doit(**hints) if written is None else written.doit(**hints)

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if free_indices(self):
            return None
        # `subs` may have replaced every entry of an array that is still named.
        written = self.doit()
        return None if written.free_symbols or isinstance(written, Binder) else written._evalf(prec)


@lru_cache(maxsize=200_000)
def free_indices(expr: sp.Basic) -> frozenset[Index]:
    if isinstance(expr, Index):
        return frozenset([expr])
    if isinstance(expr, Binder):
        inner = free_indices(expr.body).difference(expr.bound)
        return inner.union(*map(free_indices, expr.outer))
    return frozenset().union(*map(free_indices, expr.args))


@lru_cache(maxsize=200_000)
def height(expr: sp.Basic) -> int:
    """The highest level among the binders in `expr`."""
    inner = max(map(height, expr.args), default=0)
    return max(inner, int(expr.bound[0].label[1:4])) if isinstance(expr, Binder) else inner


def relabel(expr: sp.Expr, labels: Mapping[Index, Index]) -> sp.Expr:
    """Give free indices distinct new labels. That changes no value, so nothing is re-evaluated."""
    done: dict[sp.Expr, sp.Expr] = dict(labels.items())
    renamed = frozenset(labels)  # two sets meet without hashing anew, which sympy does in Python

    def visit(part: sp.Expr) -> sp.Expr:
        if not part._args or free_indices(part).isdisjoint(renamed):
            return part
        if (new := done.get(part)) is not None:
            return new
        if isinstance(part, Binder):
            inner = {old: new for old, new in labels.items() if old not in part.bound}
            args = relabel(part.body, inner), *part.bound
            outer = sorted(map(visit, part.outer), key=canonical_order)
            new = sp.Expr.__new__(type(part), *args, *outer)
        else:
            new = _with_args(part, list(map(visit, part.args)))
            if type(new) is type(part):  # what sympy knows of it is costly to find anew
                new._assumptions = part._assumptions
        done[part] = new
        return new

    relabelled = visit(expr)
    spend(len(done))
    return relabelled


def _with_args(expr: sp.Expr, args: list[sp.Expr]) -> sp.Expr:
    if expr.is_Add or expr.is_Mul:
        return expr._from_args(sorted(args, key=canonical_order), is_commutative=True)
    if isinstance(expr, Entry | Delta):
        return expr.func(*args)
    if isinstance(expr, sp.Max | sp.Min):
        return expr.func(*args, evaluate=False)
    if expr.is_Pow or isinstance(expr, Formula | sp.Function):
        node = sp.Expr.__new__(type(expr), *args)
        if expr.is_Pow:
            node.is_commutative = True
        elif isinstance(expr, sp.Function):
            node.nargs = expr.nargs
        return node
    return expr.func(*args)


def substitute(expr: sp.Expr, values: Mapping[Index, sp.Expr]) -> sp.Expr:
    """Put numbers or other indices in the place of free indices, and simplify."""
    if free_indices(expr).isdisjoint(values):
        return expr
    if isinstance(expr, Index):
        return values[expr]
    if isinstance(expr, Binder):
        bound, body = expr.open()
        outer = (substitute(index, values) for index in expr.outer)
        return expr.func(substitute(body, values), *bound, *outer)
    return build(expr.func, *(substitute(arg, values) for arg in expr.args))


def map_children(expr: sp.Expr, rule: Any) -> sp.Expr:
    """Rebuild `expr` with `rule` applied to its scalar children. Binders are opened first."""
    if isinstance(expr, Binder):
        bound, body = expr.open()
        changed = rule(body)
        return expr if changed is body else expr.func(changed, *bound, *expr.outer)
    if isinstance(expr, Index | Delta) or (isinstance(expr, Entry) and not expr.base.args):
        return expr
    args = [rule(arg) if isinstance(arg, sp.Expr) else arg for arg in expr.args]
    same = all(new is old for new, old in zip(args, expr.args, strict=True))
    return expr if same else build(expr.func, *args)


def split_product(expr: sp.Expr, chosen: Callable[[sp.Expr], bool]) -> tuple[sp.Expr, sp.Expr]:
    """The product of the factors that are `chosen`, and that of the others."""
    own, others = sp.sift(sp.Mul.make_args(expr), chosen, binary=True)
    return sp.Mul(*own), sp.Mul(*others)


def entry_indices(expr: sp.Expr, variable: sp.Expr) -> tuple[sp.Expr, ...] | None:
    """The indices at which `expr` reads `variable`, if it is just that: () for a scalar."""
    if isinstance(expr, Entry):
        return expr.indices if expr.base == variable else None
    return () if expr == variable else None


def variable_of(expr: sp.Expr) -> Variable | None:
    """The variable of which `expr` is an entry, or which it is."""
    base = expr.base if isinstance(expr, Entry) else expr
    return base if isinstance(base, Variable) else None
