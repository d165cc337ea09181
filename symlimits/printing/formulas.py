"""The front of the printing stage."""

from typing import Any

from ..errors import SymlimitsError
from .document import Block, Displayed, Equation, formula_of, names_in


def latex(x: Any) -> str:
    """The LaTeX of an expression or a result, for maths mode. It needs only amsmath."""
    if isinstance(x, Displayed):
        if (shown := formula_of(x)) is None:
            raise SymlimitsError(f"This result has no formula. It says: {x!r}")
        return shown
    shown_as = x if isinstance(x, Equation) else Equation(None, x)
    return shown_as.formula(names_in([shown_as]))


def text(x: Any) -> str:
    """An expression or a result, for a terminal."""
    return repr(x if isinstance(x, Displayed | Block) else Equation(None, x))


def equation(left: Any, right: Any) -> Equation:
    """`W = …` where matrix notation serves, and else with the same indices on both sides."""
    return Equation(left, right)
