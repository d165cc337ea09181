"""What Python's operators, and sympy's `diff` and `subs`, do with our expressions.

The result of `W @ z` is built from sums and arrays, which are built from variables such as W. So
these methods cannot stand in the classes that they belong to. This module is the top of the
package, and attaches all of them once, when the package is imported.
"""

import operator
from collections.abc import Callable
from typing import Any

import sympy as sp

from ..errors import SymlimitsError
from .arrays import Tensor, as_array, elementwise, entry_of_value, matmul, transpose
from .calculus import differentiate_by_symbol
from .calls import Call, FunctionSymbol
from .indexing import take
from .indices import Entry, Formula, fresh_indices
from .symbols import Shaped

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow)


def _arithmetic(name: str, op: Callable[[Any, Any], Any], swap: bool) -> Callable[..., Any]:
    """A scalar keeps sympy's arithmetic. Anything with axes broadcasts as in numpy."""

    def method(self: Shaped, other: Any) -> Any:
        plain = isinstance(other, sp.Expr | int | float) and not getattr(other, "shape", ())
        if plain and not self.shape:
            return getattr(sp.Expr, name)(self, other)
        return elementwise(op, other, self) if swap else elementwise(op, self, other)

    return method


def _call(function: FunctionSymbol, *arguments: Any) -> sp.Expr:
    if not arguments:
        raise SymlimitsError(f"The function {function.name!r} needs at least one argument.")
    indices = fresh_indices(function.shape)
    return Tensor(Entry(Call(function, *map(as_array, arguments)), *indices), *indices)


def _attach(owner: type, **methods: Any) -> None:
    for name, method in methods.items():
        setattr(owner, name, method)


_attach(
    Shaped,
    **{
        name: _arithmetic(name, op, swap)
        for op in _ARITHMETIC
        for name, swap in ((f"__{op.__name__}__", False), (f"__r{op.__name__}__", True))
    },
    __neg__=lambda self: self * -1,
    __abs__=lambda self: elementwise(sp.Abs, self) if self.shape else sp.Abs(self),
    __matmul__=matmul,
    __rmatmul__=lambda self, other: matmul(other, self),
    __getitem__=take,
    T=property(transpose),
)
_attach(FunctionSymbol, __call__=_call)
_attach(Formula, _eval_derivative=differentiate_by_symbol)
_attach(Entry, of_value=staticmethod(entry_of_value))
