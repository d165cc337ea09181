"""What sympy's own `str` and `latex` call when they meet one of our nodes."""

from typing import Any

import sympy as sp

from .abbreviation import Abbreviations
from .as_latex import LATEX
from .as_text import TYPED
from .foreign import embedded
from .layout import Layout
from .names import Names
from .render import has_word
from .tree import EQUALS, Atom, Infix, Node

_WHERE, _AND = (Atom(rf"\text{{ {word} }}", word, "word") for word in ("where", "and"))


def _is_part(printer: Any) -> bool:
    return getattr(printer, "_print_level", 0) > 1


def _laid_out(expr: sp.Basic, printer: Any, typed: bool) -> Node:
    short = Abbreviations([expr])
    expr, definitions = short(expr), short.definitions()
    parts = [expr, *(side for pair in definitions for side in pair)]
    if not _is_part(printer):
        layout = Layout(Names(*parts, typed=typed))
    else:
        # sympy shows us one part at a time, so its printer remembers the names so far, and π and
        # e are reserved since they may stand in a part that we never see.
        if not hasattr(printer, "_symlimits_layout"):
            printer._symlimits_layout = Layout(Names(sp.pi, sp.E, typed=typed))
        layout = printer._symlimits_layout
        layout.names.include(*parts)
    layout.name_free_indices(expr)
    if not definitions:
        return layout(expr)
    named = (Infix(EQUALS, tuple(layout.sides(*pair))) for pair in definitions)
    return Infix(_WHERE, (layout(expr), Infix(_AND, tuple(named))))


def latex_hook(expr: sp.Basic, printer: Any = None) -> str:
    node = _laid_out(expr, printer, typed=False)
    if not _is_part(printer):
        return LATEX(node)
    shown = embedded(node, expr, LATEX)
    return rf"{{\,{shown}\,}}" if has_word(node) and expr.is_symbol else shown


def text_hook(expr: sp.Basic, printer: Any = None) -> str:
    node = _laid_out(expr, printer, typed=True)
    return embedded(node, expr, TYPED) if _is_part(printer) else TYPED(node)


def texts_hook(*expressions: sp.Basic) -> list[str]:
    """Parts of one sentence, in which a letter stands for one index throughout."""
    layout = Layout(Names(*expressions, typed=True))
    layout.name_free_indices(*expressions)
    return [TYPED(layout(expr)) for expr in expressions]
