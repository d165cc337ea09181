"""LaTeX, for amsmath and for MathJax."""

import re

from . import tree
from .render import Renderer, bare, first_atom, has_word, is_sum, subscripts
from .tree import Apply, Atom, Big, Fence, Fraction, Infix, Node, Row, Script

FENCES = {
    "(": ("(", ")"),
    "[": ("[", "]"),
    "|": ("|", "|"),
    "‖": (r"\|", r"\|"),
    "⟨": (r"\langle", r"\rangle"),
}
_TALL = re.compile(r"\\(?:frac|sum|int|prod|begin)(?![a-z])")
_ENDS_IN_WORD = re.compile(r"(?:\\[A-Za-z]+|[_^][A-Za-z0-9])$")


def join(*pieces: str) -> str:
    """Side by side, with a space only where a command or script would run into a letter."""
    joined = ""
    for piece in pieces:
        joined += " " * (piece[:1].isalpha() and bool(_ENDS_IN_WORD.search(joined[-24:]))) + piece
    return joined


class Latex(Renderer):
    comma = ", "

    def _Atom(self, atom: Atom) -> str:
        return atom.latex

    def _Script(self, script: Script) -> str:
        shown = self(self.base(script))
        if script.below:
            shown += "_" + self._group(self._indices(script.below))
        if script.above is not None:
            shown += "^" + self._group(self._small(script.above))
        return shown

    def _indices(self, scripts: tuple[Node, ...]) -> str:
        return ",".join(join(*map(self._small, group)) for group in subscripts(scripts))

    def _small(self, node: Node) -> str:
        """In a script, where a stacked fraction would be too small to read."""
        if isinstance(node, Fraction) and all(isinstance(bare(part), Atom) for part in node):
            return "/".join(LATEX.bracketed(part, is_sum(part)) for part in node)
        if isinstance(node, Infix):
            return node.sign.latex.join(map(LATEX, self.operands(node)))
        return LATEX(node)

    @staticmethod
    def _group(text: str) -> str:
        return text if re.fullmatch(r"[A-Za-z0-9]|\\[A-Za-z]+", text) else f"{{{text}}}"

    def _Row(self, product: Row) -> str:
        factors = self.factors(product)
        pieces = [self(factors[0])]
        for before, factor in zip(factors, factors[1:], strict=False):
            pieces += [self.between_factors(before, factor), self(factor)]
        return join(*pieces)

    def between_factors(self, left: Node, right: Node) -> str:
        first = first_atom(right)
        if left == tree.PARTIAL or tree.DOT in (left, right):
            return ""
        if isinstance(first, Fraction) and isinstance(left, Atom) and left.kind == "number":
            return r"\cdot"
        if isinstance(first, Atom) and first.kind == "number":
            return r"\cdot " if first.latex[0].isdigit() or _is_number(left) else ""
        # TeX puts its own space around an operator such as \log.
        words = [n for n in (left, right) if has_word(n) and not _is_operator(n)]
        return r"\," if words and not _is_operator(right) and not isinstance(right, Big) else ""

    def _Fraction(self, fraction: Fraction) -> str:
        return rf"\frac{{{LATEX(fraction.top)}}}{{{LATEX(fraction.bottom)}}}"

    def _Root(self, root: tree.Root) -> str:
        return rf"\sqrt{{{LATEX(root.body)}}}"

    def _Fence(self, fence: Fence) -> str:
        return self.fenced(fence.kind, self(fence.body))

    def fenced(self, kind: str, inside: str) -> str:
        left, right = FENCES[kind]
        if _TALL.search(inside):
            return join(*self.tall(left, right, inside))
        if kind in "|‖" and "|" in inside:
            return join(rf"\bigl{left}", inside, rf"\bigr{right}")
        return join(left, inside, right)

    def tall(self, left: str, right: str, inside: str) -> tuple[str, ...]:
        return rf"\left{left}", inside, rf"\right{right}"

    def _Apply(self, call: Apply) -> str:
        first = bare(call.arguments[0])
        if call.bare and _needs_no_brackets(first):
            return join(self(call.name), self(first))
        simple = all(isinstance(bare(argument), Atom) for argument in call.arguments)
        inside = ("," if simple else self.comma).join(map(self, call.arguments))
        return self(call.name) + self.fenced("(", inside)

    def _Big(self, big: Big) -> str:
        sign = big.sign.latex + "_" + self._group(",".join(map(self._small, big.indices)))
        sign += "" if big.top is None else "^" + self._group(self._small(big.top))
        return join(sign, self.bracketed(big.body, is_sum(big.body)))


def _is_operator(node: Node) -> bool:
    first = first_atom(node)
    return isinstance(first, Atom) and first == tree.operator(first.text)


def _is_number(node: Node) -> bool:
    return isinstance(node, Fraction) or (isinstance(node, Atom) and node.kind == "number")


def _needs_no_brackets(argument: Node) -> bool:
    """log λ, log σ², log|Σ|, log B(a,b) and log Σ_k."""
    if isinstance(argument, Script):
        return isinstance(argument.base, Atom) and not is_sum(argument.base)
    if isinstance(argument, Fence):
        return argument.kind == "|"
    if isinstance(argument, Apply):
        return not argument.bare
    return isinstance(argument, tree.Root) or (isinstance(argument, Atom) and not is_sum(argument))


LATEX = Latex()
