"""Formulas as an author would write them, and the documents that results are shown as.

expression -> matrix notation (matrix) -> layout (layout, tree) -> string (as_latex, as_text)
"""

from ..expressions.symbols import PRINTERS
from .article import as_article, as_sections
from .document import (
    Block,
    Displayed,
    Equation,
    Heading,
    Paragraph,
    Reference,
    Steps,
    Table,
    blocks_of,
    joined,
    latex,
    prose,
    text,
)
from .hooks import latex_hook, text_hook, texts_hook
from .notation import (
    About,
    AllSteps,
    Applied,
    Dot,
    Draw,
    InOrder,
    Notation,
    Timeless,
    density,
    law,
    new,
    partial,
    phrase,
    word,
)
from .passages import algorithm, items, passage
from .picture import Picture, Vertex
from .sums import RowSum, UnderQ

PRINTERS.update(latex=latex_hook, text=text_hook, texts=texts_hook)
