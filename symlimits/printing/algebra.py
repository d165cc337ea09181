"""Matrix notation, as nodes that sympy can add and scale. Vectors are columns."""

import sympy as sp

from ..expressions import split_product
from .notation import New, Partial
from .sums import MEANS


class Written(sp.Expr):
    is_commutative = True
    is_number = False

    def __new__(cls, *args: object) -> "Written":
        return super().__new__(cls, *map(sp.S, args))


class Array(Written):
    """A vector or a matrix. A product holds at most one, beside scalars."""


class Whole(Array):
    """An array, or its slice at some leading indices, with args (array, *leading)."""


class Transposed(Array):
    """The transpose of its one argument."""


class Inverted(Array):
    """The inverse of a matrix."""


class Chain(Array):
    """A matrix product."""


class Entrywise(Array):
    """The product of vectors, entry by entry."""


class Diagonal(Array):
    """diag(v) to a power, with args (v, power)."""


class DiagonalOf(Array):
    """The diagonal of a matrix, as a vector."""


class Identity(Array):
    """With args (size,)."""


class Ones(Array):
    """With args (size,)."""


class Softmax(Array):
    """The softmax of a vector."""


class Listed(Array):
    """An array by its entries, with args (entry, *indices)."""


class Cells(Array):
    """A small vector or matrix with its entries written out, with args (columns, *entries)."""


class Over(Written):
    """A sum that keeps its Σ, with args (body, *indices)."""


class Picked(Written):
    """The body with a categorical node in an index's place, with args (body, index, node, *at)."""


class Inner(Written):
    """A matrix product that is a number."""


class Trace(Written):
    """The trace of a matrix."""


class Norm(Written):
    """With args (array, kind): 1 for ‖v‖₁, 2 for ‖v‖², and 0 for the Frobenius ‖M‖²."""


def is_array(expr: sp.Expr) -> bool:
    if isinstance(expr, (*MEANS, Over, Picked)):
        return is_array(expr.args[0])
    if expr.is_Add or expr.is_Mul or isinstance(expr, sp.Function | New | Partial):
        return any(map(is_array, expr.args))
    return isinstance(expr, Array)


def transposed(array: sp.Expr) -> sp.Expr:
    rest, scale = split_product(array, is_array)
    return scale * Transposed(rest)


def chain(parts: list[sp.Expr], kind: type = Chain) -> sp.Expr:
    """The product of arrays, in this order."""
    scales: list[sp.Expr] = []
    links: list[sp.Expr] = []
    for part in parts:
        rest, scale = split_product(part, is_array)
        scales.append(scale)
        links += rest.args if isinstance(rest, Chain) and kind is not Entrywise else [rest]
    return sp.Mul(*scales, links[0] if len(links) == 1 else kind(*links))
