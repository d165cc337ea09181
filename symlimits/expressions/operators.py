"""What Python's operators, and sympy's `diff` and `subs`, do with our expressions.

The result of `W @ z` is built from sums and arrays, which are built from variables such as W. So
these methods cannot stand in the classes that they belong to. This module is the top of the
package, and attaches all of them once, when the package is imported.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from .arrays import Tensor, as_array, elementwise, entry_of_value, matmul, transpose
from .calculus import differentiate_by_symbol
from .calls import Call, FunctionSymbol
from .indexing import take
from .indices import Entry, Formula, fresh_indices
from .symbols import Shaped

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow)
# The method that stands in for each of numpy's operators, with our expression on the right.
_BY_UFUNC = {"add": "radd", "subtract": "rsub", "multiply": "rmul", "divide": "rtruediv"}
_BY_UFUNC |= {"power": "rpow", "matmul": "rmatmul", "equal": "eq", "not_equal": "ne"}
_BY_UFUNC |= {"less": "gt", "less_equal": "ge", "greater": "lt", "greater_equal": "le"}


def _arithmetic(name: str, op: Callable[[Any, Any], Any], swap: bool) -> Callable[..., Any]:
    """A scalar keeps sympy's arithmetic. Anything with axes broadcasts as in numpy."""

    def method(self: Shaped, other: Any) -> Any:
        plain = isinstance(other, sp.Expr | int | float) and not getattr(other, "shape", ())
        if plain and not self.shape:
            return getattr(sp.Expr, name)(self, other)
        return elementwise(op, other, self) if swap else elementwise(op, self, other)

    return method


def _ufunc(self: Shaped, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    """numpy comes here for `array * node`, which is ours to do, and for `np.exp(node)`."""
    op = _BY_UFUNC.get(ufunc.__name__)
    if op and method == "__call__" and not options and inputs[1] is self:
        left = np.asarray(inputs[0]).item() if np.ndim(inputs[0]) == 0 else inputs[0]
        return op == "ne" if op in ("eq", "ne") else getattr(self, f"__{op}__")(left)
    raise SymlimitsError(
        f"numpy's {ufunc.__name__} takes numbers, but {self} is symbolic. Write it with operators "
        "and the functions of symlimits, such as sl.exp, sl.log and sl.sum."
    )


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
    __array_ufunc__=_ufunc,
    __matmul__=matmul,
    __rmatmul__=lambda self, other: matmul(other, self),
    __getitem__=take,
    T=property(transpose),
)
_attach(FunctionSymbol, __call__=_call)
_attach(Formula, _eval_derivative=differentiate_by_symbol)
_attach(Entry, of_value=staticmethod(entry_of_value))
