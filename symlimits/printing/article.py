"""Blocks as a whole document."""

from collections.abc import Sequence

from .document import Block, prepared
from .portable import portable

# A formula is a paragraph of maths, so that TeX, which knows the widths, chooses the breaks.
# What cannot break and is too wide for a line is shrunk.
_PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[a4paper,margin=25mm]{geometry}
\usepackage{amsmath,amssymb,graphicx,array,longtable}
\providecommand{\pdfliteral}[1]{\special{pdf:literal #1}}
\setlength{\unitlength}{1bp}
\setlength{\parindent}{0pt}
\setlength{\parskip}{5pt plus 2pt}
\setlength{\lineskip}{4pt}
\setlength{\lineskiplimit}{2pt}
\setlength{\rightskip}{0pt plus \linewidth}
\setlength{\LTpre}{4pt}
\setlength{\LTpost}{4pt}
\renewcommand{\arraystretch}{1.3}
\binoppenalty=10000
\newcolumntype{L}[1]{>{\raggedright\arraybackslash}p{#1\linewidth}}
\newcommand{\reporttitle}[1]{{\LARGE\bfseries #1\par}\medskip}
\newcommand{\formula}[1]{\par\nopagebreak[3]%
  {\leftskip=2em\hangindent=2em\relpenalty=2000\noindent$\displaystyle #1$\par}}
\newsavebox{\piece}
\newcommand{\shrunk}[2]{\ifdim\wd\piece>#1\linewidth\resizebox{#1\linewidth}{!}{\usebox{\piece}}%
  \else#2\fi}
\newcommand{\fitted}[1]{\sbox{\piece}{$\displaystyle #1$}\shrunk{.8}{#1}}
\newcommand{\graph}[1]{\sbox{\piece}{#1}%
  \ifdim\ht\piece>.7\textheight\sbox{\piece}{\resizebox{!}{.7\textheight}{\usebox{\piece}}}\fi
  \begin{center}\shrunk{.98}{\usebox{\piece}}\end{center}}
"""


def as_article(*parts: Sequence[Block]) -> str:
    """A LaTeX document that needs only a base installation. Each part starts a new page."""
    body = portable("\n\n\\clearpage\n".join(map(_part, parts)))
    return f"{_PREAMBLE}\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"


def _part(blocks: Sequence[Block]) -> str:
    blocks, names = prepared(blocks)
    return "\n\n".join(block.latex(names) for block in blocks)
