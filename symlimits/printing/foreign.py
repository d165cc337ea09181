"""Nodes that we do not lay out ourselves. They print their own way, and their parts ours."""

from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from ..expressions import Constant, Formula, Variable
from ..expressions.special import Special
from .as_latex import LATEX
from .escape import latex_word
from .notation import Notation
from .render import Renderer, is_closed, is_sum, reaches_right
from .spelling import is_loose
from .tree import Apply, Atom, Node, Script

_OURS = Formula, Special, Variable, Constant, Notation


def _has_own(expr: sp.Basic, hook: str) -> bool:
    owner = next((kind for kind in type(expr).__mro__ if hook in vars(kind)), None)
    return owner is not None and owner not in _OURS


def prints_itself(expr: sp.Basic) -> bool:
    return isinstance(expr, _OURS) and _has_own(expr, "_latex")


def embedded(node: Node, expr: sp.Basic, render: Renderer) -> str:
    """A part for one of sympy's printers, which bracket sums and products but nothing of ours."""
    if expr.is_Add or expr.is_Mul or expr.is_Pow or expr.is_Number:
        needed = reaches_right(node) and not isinstance(node, Apply) and not is_sum(node)
    else:
        raised = isinstance(node, Script) and node.above is not None and not expr.is_Symbol
        needed = raised or not is_closed(node)
    return render.bracketed(node, needed)


class _Guest:
    """A sympy printer for one node, which hands that node's parts back."""

    def __init__(self, root: sp.Basic, layout: Callable[[sp.Basic], Node], render: Renderer):
        super().__init__()
        self.root, self.layout, self.render = root, layout, render

    def _print(self, expr: Any, **options: Any) -> str:
        if expr is self.root or not isinstance(expr, sp.Expr):
            return super()._print(expr, **options)  # type: ignore[misc]
        shown = embedded(self.layout(expr), expr, self.render)
        return rf"\left({shown}\right)^{{{options['exp']}}}" if options.get("exp") else shown


class _LatexGuest(_Guest, LatexPrinter):
    """It writes the node as sympy's `latex` does."""


class _StrGuest(_Guest, StrPrinter):
    """It writes the node as sympy's `str` does."""


def foreign(expr: sp.Basic, layout: Any) -> Node:
    def plainly() -> Node:
        name = type(expr).__name__
        parts = tuple(layout(arg) for arg in expr.args if isinstance(arg, sp.Expr))
        word = Atom(latex_word(name), name, "word")
        return Apply(word, parts) if parts else word

    if isinstance(expr, _OURS) and not _has_own(expr, "_latex"):
        return plainly()
    latex = _LatexGuest(expr, layout, LATEX)._print(expr)
    hookless = isinstance(expr, Formula) and not _has_own(expr, "_sympystr")
    shown = (
        layout.text(plainly()) if hookless else _StrGuest(expr, layout, layout.text)._print(expr)
    )
    return Atom(latex, shown, "loose" if is_loose(latex) or is_loose(shown) else "word")
