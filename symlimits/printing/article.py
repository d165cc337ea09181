"""Blocks as LaTeX source that an author can edit."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

from .as_latex import LATEX
from .document import Block, Equation, Heading, Paragraph, Sides, prepared
from .lines import broken, width_of
from .names import Names
from .portable import portable

# The width of the text in points at 10 pt: on our own page, and in the class article.
_OWN_WIDTH, _GUEST_WIDTH = 385.0, 345.0
_NUMBER = 30.0  # the room for an equation's number
_WRAPPER = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
_WIDEST_LEFT = 0.3  # the share of a line that a left side may take, to be aligned after

_PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[a4paper,MARGINS,vmargin=28mm]{geometry}
\usepackage{amsmath,amssymb,amsthm,tikz}
\usetikzlibrary{babel}
\newtheorem{theorem}{Theorem}
\theoremstyle{remark}
\newtheorem{remark}{Remark}
"""
_SETTINGS = r"""\allowdisplaybreaks
\setlength{\emergencystretch}{3em}
"""
_FOR_INPUT = r"""% For \input. It needs \usepackage{amsmath,amssymb,tikz}.
\usetikzlibrary{babel}
\begingroup
% Where the paper lacks these, they go without numbers, which might repeat its own.
\ifcsname theorem\endcsname\else
  \newenvironment{theorem}{\par\medskip\noindent\textbf{Theorem.}\itshape}{\par\medskip}\fi
\ifcsname remark\endcsname\else
  \newenvironment{remark}{\par\medskip\noindent\textit{Remark.}}{\par\medskip}\fi
\ifcsname proof\endcsname\else
  \newenvironment{proof}{\par\noindent\textit{Proof.}}{\hfill$\square$\par}\fi
"""


def as_article(*parts: Sequence[Block], prefix: str = "em", width: float | None = None) -> str:
    """A whole document. Each part starts a new page."""
    own = _OWN_WIDTH if width is None else width / 1.095  # the letters are 11 pt
    names = (f"{prefix}{n + 1 if parts[1:] else ''}" for n in range(len(parts)))
    body = portable("\n\n\\clearpage\n".join(map(_source, parts, names, itertools.repeat(own))))
    head = _PREAMBLE.replace("MARGINS", "hmargin=30mm" if width is None else f"width={width}pt")
    return f"{head}{_SETTINGS}\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"


def as_sections(blocks: Sequence[Block], prefix: str = "em", width: float | None = None) -> str:
    """The same without a preamble or a title, for \\input."""
    untitled = [b for b in blocks if not (isinstance(b, Heading) and b.level == 1)]
    body = portable(_source(untitled, prefix, width or _GUEST_WIDTH))
    return f"{_FOR_INPUT}{_SETTINGS}\n{body}\n\n\\endgroup\n"


def _source(given: Sequence[Block], prefix: str, width: float) -> str:
    blocks, names = prepared(given, numbered=True)
    names.label_prefix, names.width = f"{prefix}:", width
    runs = [list(run) for _, run in itertools.groupby(blocks, _run_of)]
    source, before = "", None
    for run, after in itertools.zip_longest(runs, (run[0] for run in runs[1:])):
        block = run[0]
        if isinstance(block, Equation):
            equations = [b for b in run if isinstance(b, Equation)]
            written = _display(equations, _ending(after), names, width - _NUMBER)
        else:
            written = block.shown("latex", names)
        if isinstance(block, Paragraph):
            written = _WRAPPER.fill(written.strip())
        # A blank line would start a paragraph, which a display is in the middle of.
        after_display = isinstance(before, Equation) and isinstance(block, Paragraph)
        joined = after_display or block.joins_previous or (before and before.joins_next)
        source += ("\n" if joined else "\n\n") + written
        before = block
    return source.strip()


def _run_of(block: Block) -> object:
    return Equation if isinstance(block, Equation) else object()


def _ending(after: Block | None) -> str:
    """A display ends its sentence, unless the words after it go on."""
    start = after.parts[0] if isinstance(after, Paragraph) and after.parts else ""
    return "," if isinstance(start, str) and start[:1].islower() else "."


def _display(equations: list[Equation], ending: str, names: Names, room: float) -> str:
    laid_out = [equation.laid_out(names) for equation in equations]
    indent = max(width_of(sides.left) for sides in laid_out)
    rows = []
    for equation, sides in zip(equations, laid_out, strict=True):
        lines = list(_lines(sides, indent if indent <= _WIDEST_LEFT * room else None, room))
        mark = ending if equation is equations[-1] else ","
        label = f"\\label{{{names.label_prefix}{equation.label}}}"
        rows.append(" \\notag \\\\\n    ".join(lines) + f"{mark}\n    {label}")
    if len(rows) == 1 and len(lines) == 1:
        row = rows[0].replace("&", "", 1)
        return f"\\begin{{equation}}\n  {row}\n\\end{{equation}}"
    return "\\begin{align}\n  " + " \\\\\n  ".join(rows) + "\n\\end{align}"


def _lines(sides: Sides, indent: float | None, room: float) -> Iterator[str]:
    """Aligned at the relation after `indent`, or else flush left."""
    left, sign, right, ranges = sides
    taken = (width_of(left) if indent is None else indent) + width_of(sign)
    own_line = indent is None and taken + width_of(LATEX(right)) > room
    if own_line:
        yield f"&{_fitted(left, room)}"
    room -= 25 if own_line else taken
    lines = [_fitted(line, room) for line in broken(right, room)]
    if ranges and width_of(lines[-1] + ranges) + 20 <= room:
        lines[-1] += rf", \quad {ranges}"
    elif ranges:
        lines[-1:] = [f"{lines[-1]},", ranges]
    start = r"&\quad " if own_line else f"&{left} " if indent is None else f"{left} &"
    yield f"{start}{sign} {lines[0]}".strip()
    yield from (rf"&\quad {line}" for line in lines[1:])


def _fitted(line: str, room: float) -> str:
    """What cannot be broken, such as a wide fraction, is shrunk."""
    if width_of(line) <= room + 25:  # the number then moves down a line
        return line
    return rf"\resizebox{{{room / 10:.0f}em}}{{!}}{{$\displaystyle {line}$}}"
