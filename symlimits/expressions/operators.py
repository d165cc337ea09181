"""numpy's operators for sympy expressions that have a shape."""

import operator
from collections.abc import Callable
from typing import Any

import sympy as sp


def _elementwise(name: str, op: Callable[[Any, Any], Any], swap: bool = False) -> Any:
    def method(self: Any, other: Any) -> Any:
        from .arrays import elementwise

        plain = isinstance(other, sp.Expr | int | float) and not getattr(other, "shape", ())
        if plain and not self.shape:
            return getattr(sp.Expr, name)(self, other)
        return elementwise(op, other, self) if swap else elementwise(op, self, other)

    return method


class ArrayOperators:
    """A scalar keeps sympy's arithmetic. Anything with axes broadcasts as in numpy."""

    shape: tuple[sp.Expr, ...]
    _op_priority = 11.0
    _iterable = False
    __iter__ = None
    __array_ufunc__ = None

    __add__ = _elementwise("__add__", operator.add)
    __radd__ = _elementwise("__radd__", operator.add, swap=True)
    __sub__ = _elementwise("__sub__", operator.sub)
    __rsub__ = _elementwise("__rsub__", operator.sub, swap=True)
    __mul__ = _elementwise("__mul__", operator.mul)
    __rmul__ = _elementwise("__rmul__", operator.mul, swap=True)
    __truediv__ = _elementwise("__truediv__", operator.truediv)
    __rtruediv__ = _elementwise("__rtruediv__", operator.truediv, swap=True)
    __pow__ = _elementwise("__pow__", operator.pow)
    __rpow__ = _elementwise("__rpow__", operator.pow, swap=True)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        from .arrays import elementwise

        return elementwise(sp.Abs, self) if self.shape else sp.Abs(self)

    def __matmul__(self, other: Any) -> Any:
        from .arrays import matmul

        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        from .arrays import matmul

        return matmul(other, self)

    def __getitem__(self, key: Any) -> Any:
        from .arrays import take

        return take(self, key)

    @property
    def T(self) -> Any:
        from .arrays import transpose

        return transpose(self)
