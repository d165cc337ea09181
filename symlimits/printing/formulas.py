"""The front of the printing stage."""

from typing import Any

from ..errors import SymlimitsError
from .document import Block, Displayed, Equation, aligned, as_text, formula_of


def latex(x: Any) -> str:
    """The LaTeX of an expression or a result, for maths mode. It needs only amsmath."""
    if isinstance(x, Displayed):
        if (shown := formula_of(x)) is None:
            raise SymlimitsError(f"This result has no formula. It says: {x!r}")
        return shown
    return aligned([x if isinstance(x, Equation) else Equation(None, x)])


def text(x: Any) -> str:
    """An expression or a result, for a terminal."""
    return as_text(x if isinstance(x, Displayed | Block) else Equation(None, x))
