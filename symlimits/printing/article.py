"""Blocks as LaTeX source that an author can edit."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

from .as_latex import LATEX
from .document import Block, Equation, Heading, Paragraph, Sides, prepared
from .lines import broken, width_of
from .names import Names
from .portable import portable

# Points beside an equation's number: on our own page, and in the narrow text of the class article.
_OWN_ROOM, _GUEST_ROOM = 355.0, 315.0
_WIDEST_LEFT = 100.0  # of a left side that equations are aligned after

_PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[a4paper,hmargin=30mm,vmargin=28mm]{geometry}
\usepackage{amsmath,amssymb,amsthm,tikz}
\newtheorem{theorem}{Theorem}
\theoremstyle{remark}
\newtheorem{remark}{Remark}
"""
_SETTINGS = r"""\allowdisplaybreaks
\setlength{\emergencystretch}{3em}
"""
_FOR_INPUT = r"""% For \input. It needs \usepackage{amsmath,amssymb,tikz}.
% Every label starts with "em:". Change that if a paper has two such files.
\ifcsname theorem\endcsname\else\newtheorem{theorem}{Theorem}\fi
\ifcsname remark\endcsname\else\newtheorem{remark}{Remark}\fi
\begingroup
\ifcsname proof\endcsname\else
  \newenvironment{proof}{\par\noindent\textit{Proof.}}{\hfill$\square$\par}\fi
"""


def as_article(*parts: Sequence[Block]) -> str:
    """A whole document. Each part starts a new page."""
    prefixes = (f"em{n + 1 if parts[1:] else ''}:" for n in range(len(parts)))
    sources = map(_source, parts, prefixes, itertools.repeat(_OWN_ROOM))
    body = portable("\n\n\\clearpage\n".join(sources))
    return f"{_PREAMBLE}{_SETTINGS}\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"


def as_sections(blocks: Sequence[Block]) -> str:
    """The same without a preamble or a title, for \\input."""
    untitled = [b for b in blocks if not (isinstance(b, Heading) and b.level == 1)]
    body = portable(_source(untitled, "em:", _GUEST_ROOM))
    return f"{_FOR_INPUT}{_SETTINGS}\n{body}\n\n\\endgroup\n"


def _source(given: Sequence[Block], prefix: str, room: float) -> str:
    blocks, names = prepared(given, numbered=True)
    names.label_prefix = prefix
    runs = [list(run) for _, run in itertools.groupby(blocks, _run_of)]
    source, before = "", None
    for run, after in itertools.zip_longest(runs, (run[0] for run in runs[1:])):
        block = run[0]
        if isinstance(block, Equation):
            equations = [b for b in run if isinstance(b, Equation)]
            written = _display(equations, _ending(after), names, room)
        else:
            written = block.latex(names)
        if isinstance(block, Paragraph):
            written = textwrap.fill(
                written.strip(), 100, break_long_words=False, break_on_hyphens=False
            )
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
    indent = max(width_of(sides.start) for sides in laid_out)
    rows = []
    for equation, sides in zip(equations, laid_out, strict=True):
        lines = list(_lines(sides, indent if indent <= _WIDEST_LEFT else None, room))
        mark = ending if equation is equations[-1] else ","
        label = f"\\label{{{names.label_prefix}{equation.label}}}"
        rows.append(" \\notag \\\\\n    ".join(lines) + f"{mark}\n    {label}")
    if len(rows) == 1 and len(lines) == 1:
        row = rows[0].replace("&", "", 1)
        return f"\\begin{{equation}}\n  {row}\n\\end{{equation}}"
    return "\\begin{align}\n  " + " \\\\\n  ".join(rows) + "\n\\end{align}"


def _lines(sides: Sides, indent: float | None, room: float) -> Iterator[str]:
    """Aligned at the relation after `indent`, or else flush left."""
    left, sign, right, ranges = sides.start, sides.sign, sides.right, sides.end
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
