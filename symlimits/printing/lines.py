"""A long formula, broken into lines that an author can edit.

The renderer marks where a line may end and what that costs. Widths are estimated from the LaTeX,
in points of Computer Modern at 10 pt.
"""

import re

from .as_latex import LATEX, Latex, join
from .glyphs import tokens
from .tree import Apply, Fence, Node

_MARK = re.compile(r"\0([0-9]+)(\*?)\0")  # the cost, and whether it is between two factors
_NARROW = 108.0  # of brackets that stay on one line
_WIDE = 60.0  # of two factors that a break may well part
_INDENT = 10.0

_WIDTHS = {
    **dict.fromkeys("ijlt()[]'.,", 3.9),
    **dict.fromkeys(["|", r"\langle", r"\rangle", r"\,", "\\ "], 3.3),
    **dict.fromkeys("mMNWHKDUXQ", 9.2),
    **dict.fromkeys(["+", "-", r"\odot", r"\times", r"\mid"], 12.2),
    **dict.fromkeys(["=", "<", ">", r"\le", r"\ge", r"\sim", r"\in", r"\propto"], 13.4),
    **dict.fromkeys([r"\log", r"\sin", r"\cos", r"\dots", r"\ldots"], 16.0),
    **dict.fromkeys([r"\exp", r"\max", r"\min", r"\tanh", r"\sum", r"\prod", r"\qquad"], 20.0),
    **dict.fromkeys([r"\left", r"\right", r"\biggl", r"\biggr"], 4.5),
    **dict.fromkeys([r"\Bigl", r"\Bigr", r"\bigl", r"\bigr"], 2.0),
    " ": 0.0,
    r"\quad": 10.0,
    r"\sqrt": 10.0,
    "&": 10.0,
}
_SILENT = re.compile(r"\\(?:math|text|operatorname|bold|bar|hat|tilde|check|breve|underbrace)")


class _Marked(Latex):
    comma = ", \x003\0"

    def __init__(self) -> None:
        self.depth = 0

    def __call__(self, node: Node) -> str:
        enclosed = isinstance(node, Fence | Apply)
        if enclosed and width(node) < _NARROW:
            return LATEX(node)
        self.depth += enclosed
        shown = super().__call__(node)
        self.depth -= enclosed
        return shown

    def between_terms(self, sign: str) -> str:
        return f"\0{self.depth * 3}\0{sign}" if " " in sign else sign

    def between_factors(self, left: Node, right: Node) -> str:
        wide = width(left) + width(right) > _WIDE
        return f"\0{self.depth * 3 + (5 if wide else 12)}*\0{super().between_factors(left, right)}"

    def tall(self, left: str, right: str, inside: str) -> tuple[str, ...]:
        size = "bigg" if r"\frac" in inside else "Big"  # \left and \right cannot span lines
        return rf"\{size}l{left}", inside, rf"\{size}r{right}"


def broken(node: Node, room: float) -> list[str]:
    """As few lines as fit the room, broken outside all brackets and between terms if possible."""
    if width(node) <= room:
        return [LATEX(node)]
    first, *rest = _MARK.split(_Marked()(node))
    pieces, costs, products = [first, *rest[2::3]], [0, *map(int, rest[0::3])], ["", *rest[1::3]]
    widths = list(map(width_of, pieces))
    best: list[tuple[float, int]] = [(0.0, 0)]  # of the first n pieces: cost, last line's start
    for end in range(1, len(pieces) + 1):
        options: list[tuple[float, int]] = []
        used, least = 0.0, 99
        for start in reversed(range(end)):
            used += widths[start]
            slack = room - used - (_INDENT + 12 * bool(products[start])) * bool(start)
            if slack < 0 and options:
                break
            # A term that must be broken had better start a line of its own.
            torn = 3 * (end < len(pieces) and least < costs[end])
            options.append((best[start][0] + 2 + costs[start] + torn + (slack / room) ** 2, start))
            least = min(least, costs[start])
        best.append(min(options))
    lines, end = [], len(pieces)
    while end:
        start = best[end][1]
        line = join(*pieces[start:end]).strip()
        if products[start]:
            line = r"\times " + re.sub(r"^\\(?:,|cdot(?![a-z]))", "", line)
        lines.append(line)
        end = start
    return lines[::-1]


def width(node: Node) -> float:
    return width_of(LATEX(node))


def width_of(latex: str) -> float:
    rows = re.split(r"\\\\", re.sub(r"\\(?:begin|end)\{[a-z]+\}", "(", latex))
    if len(rows) > 1:  # a grid, with what stands before and after it
        return max(map(width_of, rows)) + width_of(latex.split(r"\begin")[0]) + 20
    waiting = tokens(rows[0])

    def group() -> float:
        total = 0.0
        while waiting and waiting[-1] != "}":
            total += item()
        del waiting[-1:]
        return total

    def item() -> float:
        token = waiting.pop() if waiting else " "
        if token == "{":
            return group()
        if token in (r"\frac", r"\tfrac"):
            return max(item(), item()) + 2.4
        if token in "_^":
            return 0.75 * item() + 0.5
        if token in (r"\sum", r"\prod") and waiting[-1:] == ["_"]:
            return max(item(), 14.5) + 3.3
        if token > "\u04ff":  # beyond Cyrillic, a report shows the number of a letter
            return 46.0
        if _SILENT.match(token):
            return 0.0
        return _WIDTHS.get(token, 7.7 if token.lstrip("\\")[:1].isupper() else 5.4)

    return group()
