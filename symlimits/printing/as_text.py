"""Text for a terminal, and the plainer text of error messages."""

import re

from . import tree
from .escape import LOWERED, RAISED
from .render import Renderer, bare, has_word, is_closed, is_sum, reaches_right, subscripts
from .tree import Apply, Atom, Big, Fence, Fraction, Node, Row, Script

_CLOSING = dict(zip("([|‖⟨", ")]|‖⟩", strict=True))
_RAISE = str.maketrans({plain: raised for raised, plain in RAISED.items()})
_LOWER = str.maketrans({plain: lowered for lowered, plain in LOWERED.items()})


class Text(Renderer):
    def _Atom(self, atom: Atom) -> str:
        return atom.text

    def _Script(self, script: Script) -> str:
        base = self.base(script)
        shown, lower, upper = self(base), "", ""
        if script.below:
            lower = self._indices(script.below)
            is_norm = isinstance(base, Fence) and base.kind == "‖"
            if lower.isdigit() and (is_norm or base is tree.BESSEL):
                lower = lower.translate(_LOWER)
            else:
                lower = f"_{lower}" if re.fullmatch(r"(?:[^\W_]|')+", lower) else f"_{{{lower}}}"
        if script.above is not None:
            upper = self(script.above)
            if script.above == tree.TRANSPOSE:
                upper = "ᵀ"
            elif re.fullmatch(r"-?[0-9]+", upper):
                upper = upper.translate(_RAISE)
            else:
                is_marked = isinstance(script.above, Fence) or upper == tree.NEW.text
                simple = len(upper) == 1 or is_marked
                return f"{shown}{lower}^{upper if simple else f'({upper})'}"
        # σ²_d: after the subscript, the power would seem to be that of d.
        return shown + upper + lower if isinstance(base, Atom) else shown + lower + upper

    def _indices(self, scripts: tuple[Node, ...]) -> str:
        groups = ("".join(map(self, group)) for group in subscripts(scripts))
        return ",".join(groups).replace(" > ", ">")

    def _Row(self, product: Row) -> str:
        factors = self.factors(product)
        pieces = list(map(self, factors))
        shown = pieces[0]
        for n in range(1, len(factors)):
            shown += self._between(factors[n - 1], factors[n], pieces[n - 1], pieces[n]) + pieces[n]
        return shown

    def _between(self, left: Node, right: Node, before: str, after: str) -> str:
        if after[0].isdigit():
            return "·"
        if left == tree.PARTIAL or tree.DOT in (left, right):
            return ""
        scripted = isinstance(left, Script) and (left.below or "^" in before)
        apart = isinstance(left, Fraction | Apply) or isinstance(right, Fraction | Apply | Big)
        return " " if scripted or apart or has_word(left) or has_word(right) else ""

    def _Fraction(self, fraction: Fraction) -> str:
        top, bottom = fraction.top, fraction.bottom
        derivative = isinstance(bottom, Row) and bottom.factors[0] == tree.PARTIAL
        closed = is_closed(bottom) or isinstance(bottom, Apply) or derivative
        open_top = is_sum(top) or (reaches_right(top) and not isinstance(top, Apply))
        return f"{self.bracketed(top, open_top)}/{self.bracketed(bottom, not closed)}"

    def _Root(self, root: tree.Root) -> str:
        return f"√({self(root.body)})"

    def _Fence(self, fence: Fence) -> str:
        inside = self(fence.body)
        if fence.kind == "|" and "|" in inside:
            inside = f"({inside})"
        return fence.kind + inside + _CLOSING[fence.kind]

    def _Apply(self, call: Apply) -> str:
        first = call.arguments[0]
        if call.bare and isinstance(first, Fence) and first.kind == "|":
            return self(call.name) + self(first)
        return f"{self(call.name)}({', '.join(map(self, call.arguments))})"

    def _Big(self, big: Big) -> str:
        letters = ",".join(map(self, big.indices)).replace(" ", "")
        script = letters if re.fullmatch(r"\w'*", letters) else f"{{{letters}}}"
        sign = f"{big.sign.text}_{script}"
        sign += "" if big.top is None else f"^{{{self(big.top)}}}"
        return f"{sign} {self.bracketed(big.body, is_sum(big.body))}"


class Typed(Text):
    """Close to what the user typed, and to what sympy's `str` puts around it."""

    def _Script(self, script: Script) -> str:
        base = self.base(script)
        if isinstance(base, Fence) and base.kind in "‖⟨":
            return super()._Script(script)
        shown = self(base)
        if script.below:
            shown += f"[{', '.join(map(self, script.below))}]"
        if script.above == tree.TRANSPOSE:
            return f"{shown}.T"
        if script.above is not None:
            shown += "**" + self.bracketed(script.above, not isinstance(bare(script.above), Atom))
        return shown

    def _Row(self, product: Row) -> str:
        shown = (self.bracketed(f, isinstance(f, Row)) for f in self.factors(product))
        return (" @ " if product.matrix else "*").join(shown)

    def _Root(self, root: tree.Root) -> str:
        return f"sqrt({self(root.body)})"


TEXT = Text()
TYPED = Typed()
