"""Unspecified functions, such as a neural network."""

from typing import Any

from .indices import Formula
from .symbols import Shape, Variable, checked_traits


class FunctionSymbol(Variable):
    """A function known only by the shape and domain of its value. `operators.py` calls it."""


class Call(Formula):
    """The value of an unspecified function, with args (function, *arrays)."""

    states = None

    @property
    def function(self) -> FunctionSymbol:
        return self.args[0]

    @property
    def axes(self) -> Shape:
        return self.function.shape

    @property
    def domain(self) -> str:
        return self.function.domain

    def _eval_is_positive(self) -> bool | None:
        return self.function.is_positive or None


def function(
    name: str, shape: Any = (), domain: str = "real", *, latex: str | None = None
) -> FunctionSymbol:
    """An unspecified function, to be called on nodes: `function("f", D)(z)`."""
    return FunctionSymbol(*checked_traits("function", name, shape, domain, latex))
