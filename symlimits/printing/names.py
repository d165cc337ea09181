"""The names in one formula or document: no two things share one.

The user's symbols are spelled first. Ours, which are the letters of every `Notation` and of every
plain `Variable` or `Slot`, then give way to them. Only π and e cannot, so the user's gain a tilde.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from string import ascii_uppercase
from typing import TypeVar

import sympy as sp

from ..expressions import Dim, Expect, Index, Previous, Scope, Seen, Slot, Updated, Variable
from .glyphs import in_unicode, letters_in, with_letters, words_in
from .notation import Notation
from .spelling import is_loose, spell, spell_override, verbatim
from .sums import RowSum, UnderQ, depth
from .tree import BESSEL, Atom, Name, Node, Script, operator

T = TypeVar("T")

# What stands in for a standard symbol when a user's variable has its letter.
_STANDARD = {
    "sigmoid": (Atom(r"\sigma", "σ"), operator("sigmoid")),
    "digamma": (Atom(r"\psi", "ψ"), operator("digamma")),
    "gamma": (Atom(r"\Gamma", "Γ"), operator("Gamma")),
    "euler": (Atom(r"\gamma", "γ"), Atom(r"\gamma_{\mathrm{Euler}}", "γ_Euler", "word")),
    "beta": (Atom("B", "B"), operator("Beta")),
    "bessel": (BESSEL, operator("besseli")),
    "normal_cdf": (Atom(r"\Phi", "Φ"), operator("normcdf")),
    "normal_pdf": (Atom(r"\varphi", "φ"), operator("normpdf")),
    "identity": (Atom("I", "I"), Atom(r"\mathrm{Id}", "Id", "word")),
}
# What our letters turn into first. After these come accents.
_SECOND_CHOICES = {
    **{letter: [rf"\mathcal{{{letter}}}"] for letter in "FQ"},
    **{letter: list("ijlmnr") for letter in "ijkln"},
    "m": [r"\mu"],
    "p": ["P"],
    r"\theta": [r"\Theta"],
    r"\mathrm{E}": [r"\mathbb{E}"],
}
_CONSTANTS = {sp.pi: "π", sp.E: "e", sp.exp(-1): "e"}
_OVER_STEPS = Scope.NEXT, Scope.STEP
_NUMBERS = {r"\pi": "π", "e": "e"}


class Names:
    """With `typed`, every name stays as the user typed it."""

    def __init__(self, *expressions: sp.Basic, typed: bool = False) -> None:
        self.typed = typed
        self.spelled: dict[sp.Symbol, Name] = {}
        self.letters: set[str] = set()  # every letter that a name uses, subscripts included
        self.constants: set[str] = set()
        self.stacks: set[sp.Expr] = set()  # dims that count things, as K counts the means μ_k
        self.theirs: set[str] = set()  # the letters of the user's symbols, as LaTeX and as text
        self.words: set[str] = set()  # the upright words of our notation
        self.ours: dict[str, str] = {}  # each of our letters, and what it is shown as
        self._our_sources = ""
        self.time = "t"
        self.point: tuple[Atom, ...] = ()  # the index n, in a document that counts the data points
        self.lengths: set[sp.Expr] = set()  # the dims that each of those has its own value of
        self.numbers: dict[str, int] = {}  # of the equations, by label, if they are numbered
        self.label_prefix, self.width = "", 0.0  # in LaTeX; the text's width is in points
        self.include(*expressions)

    def include(self, *expressions: sp.Basic) -> None:
        parts = parts_of(expressions)
        symbols = [getattr(part, "now", part) for part in parts if isinstance(part, sp.Symbol)]
        symbols += [_updated(part) for part in parts if isinstance(part, Updated)]
        symbols.sort(key=_priority)
        helpers = [symbol for symbol in symbols if _is_ours(symbol) and not self.typed]
        written = [part.latex for part in parts if isinstance(part, Notation)]
        written += [helper.latex for helper in helpers if helper.latex]
        counted = any(isinstance(part, RowSum | UnderQ) or hasattr(part, "now") for part in parts)
        written += ["n"] if counted else []
        self.lengths.update(part.length for part in parts if isinstance(part, RowSum))
        letters = {letter for latex in written for letter in letters_in(latex)}
        self.words.update(word for latex in written for word in words_in(latex))
        self.constants.update(_NUMBERS[letter] for letter in letters & _NUMBERS.keys())
        self.constants.update(text for n, text in _CONSTANTS.items() if n in parts)
        names = {symbol.name for symbol in (*symbols, *self.spelled)}
        for symbol in symbols:
            if symbol not in self.spelled and symbol not in helpers:
                self._register(symbol, names)
        written += [spell(helper.name).base.latex for helper in helpers if not helper.latex]
        self._our_sources += " ".join(["", *written])
        letters = set(letters_in(" ".join(written))) - _NUMBERS.keys() - {"I"}
        self.letters.update(letter for letter in letters - {"t"} if len(letter) == 1)
        over_steps = any(isinstance(p, Expect | RowSum) and p.scope in _OVER_STEPS for p in parts)
        if "t" not in self.ours and ("t" in letters or over_steps or any(map(_in_time, symbols))):
            choices = itertools.chain(_row_letter(symbols), "tsn", _primed("t"))
            self.time = self._unused(choices, ()).text
            self._choose("t", self.time)
        for letter in sorted(letters - self.ours.keys()):
            self._choose(letter, next(c for c in _choices(letter) if self._is_free(c, letter)))
        if counted:
            self.point = (Atom(self.ours["n"], in_unicode(self.ours["n"]), "index"),)
        for helper in helpers:
            if helper not in self.spelled:
                self._register(helper, names)

    # Our own letters

    def _choose(self, letter: str, shown: str) -> None:
        self.ours[letter] = shown
        self.letters.add(in_unicode(shown, ascii_uppercase))

    def _is_free(self, choice: str, letter: str) -> bool:
        """Whether our letter can be shown as this choice."""
        if choice in self.theirs or self._in_text(choice) in self.theirs:
            return False
        used = choice in self.letters or choice in self.ours.values()
        return choice == letter or not (used or (choice[1:] and choice in self._our_sources))

    def _in_text(self, latex: str) -> str:
        return in_unicode(latex, self.letters)

    def _shown_as(self, letter: str) -> str:
        return self.standard("identity").latex if letter == "I" else self.ours.get(letter, letter)

    def _given_way(self, atom: Atom) -> Atom:
        latex = with_letters(atom.latex, self._shown_as)
        same = latex == atom.latex and in_unicode(latex) == self._in_text(latex)
        return atom if same else Atom(latex, self._in_text(latex), atom.kind)

    def notation(self, notation: Notation) -> Atom:
        single = letters_in(notation.latex) == [notation.latex]
        kind = "letter" if single else "loose" if is_loose(notation.latex) else "word"
        atom = Atom(notation.latex, notation.text, kind)
        return atom if self.typed else self._given_way(atom)

    def _our_name(self, helper: Variable) -> Name:
        """Its letters give way, but a subscript that names a variable is that variable."""
        head, _, label = helper.name.partition("_")
        if helper.latex:
            name = spell_override(helper.latex, in_unicode(helper.latex))
        elif head and (owner := self.variable(label)) is not None:
            name = spell(head)
            return Script(self._given_way(name.base), (*name.below, self.spelled[owner]))
        elif len(label) > 2 and label.isalpha() and getattr(self.variable(head), "random", False):
            node = self.spelled[self.variable(head)]  # z_mean
            return Script(node.base, (*node.below, spell(label).base), node.above)
        else:
            name = spell(helper.name, helper.name.startswith("sigma2"))
        above = name.above and self._script(name.above)
        owners = (self.of(owner) for owner in getattr(helper, "owners", ()))
        below = (*owners, *map(self._script, name.below))
        return Script(self._given_way(name.base), below, above)

    def _script(self, atom: Node) -> Node:
        assert isinstance(atom, Atom)
        owner = self.variable(atom.latex) or self.variable(atom.text)
        return self.spelled[owner] if getattr(owner, "random", False) else self._given_way(atom)

    # The user's symbols

    def _register(self, symbol: sp.Symbol, names: set[str]) -> None:
        if getattr(symbol, "states", None) is not None:
            self.stacks.add(symbol.states)
        self.stacks.update(getattr(symbol, "axes", ())[:-2], getattr(symbol, "stacks", ()))
        twin = self.variable(symbol.name)
        if twin is not None and not _is_ours(symbol) and (_is_echo(symbol) or _is_echo(twin)):
            self.spelled[symbol] = self.spelled[twin]
            return
        options = self._options(symbol, names)
        chosen = next(name for name in options if self.typed or self._is_clear(name))
        self.spelled[symbol] = chosen
        for atom in _atoms(chosen):
            self.letters.update([atom.text, *map(in_unicode, letters_in(atom.latex))])
        if not _is_ours(symbol):
            base = chosen.base
            self.theirs.update([base.latex, base.text, *letters_in(base.latex)])

    def _options(self, symbol: sp.Symbol, names: set[str]) -> Iterator[Name]:
        name = symbol.name
        if self.typed:
            yield Script(Atom(name.replace("_", r"\_"), name, "word"))
        if _is_ours(symbol):
            yield (usual := self._our_name(symbol))
            yield from _starred(usual)
        if latex := getattr(symbol, "latex", None):
            yield spell_override(latex, name)
        # Beside a sigma1, sigma2 is the second sigma.
        is_counted = name.replace("2", "1", 1) in names
        squared = re.fullmatch(r"(?:sigma|σ)2(_.+)?", name) and not is_counted
        usual = spell(name, bool(squared))
        base = usual.base
        if base.text in _NUMBERS.values() and not usual.below:
            yield Script(Atom(rf"\tilde{{{base.latex}}}", base.text + "\u0303"))
        if base.kind != "word" or base.text not in self.words:
            yield usual
        if len(name) > 1:
            yield verbatim(name)
        yield from _starred(usual)

    def _is_clear(self, name: Name) -> bool:
        """Whether it differs from every other name, and from their powers and entries."""
        if name.base.text in self.constants and not name.below:
            return False
        for symbol, other in self.spelled.items():
            if name.base.latex != other.base.latex and name.base.text != other.base.text:
                continue
            mine, its = _subscripts(name), _subscripts(other)
            powers = all(a is None or _text(a).isdigit() for a in (name.above, other.above))
            if not (powers or name.above == other.above):
                continue
            if mine == its:
                return False
            takes_scripts = getattr(symbol, "axes", ()) or _in_time(symbol)
            if takes_scripts and mine[: len(its)] == its and self._is_index(mine[len(its)]):
                return False
        return True

    def _is_index(self, subscript: str) -> bool:
        pickers = (v for v in self.spelled if getattr(v, "states", None) is not None)
        return subscript.isdigit() or any(_text(self.spelled[v]) == subscript for v in pickers)

    def of(self, symbol: sp.Expr) -> Name:
        """The name of a symbol, or of the parameter that an `Updated` stands for."""
        symbol = _updated(symbol) if isinstance(symbol, Updated) else getattr(symbol, "now", symbol)
        if symbol not in self.spelled:
            self.include(symbol)
        return self.spelled[symbol]

    def variable(self, name: str) -> sp.Symbol | None:
        """The user's symbol of this name."""
        return next((s for s in self.spelled if s.name == name and not _is_ours(s)), None)

    def standard(self, meaning: str) -> Atom:
        letter, word = _STANDARD[meaning]
        return word if self.typed or letter.text in self.letters else letter

    def index(self, index: Index, in_use: Iterable[Atom]) -> Atom:
        """A letter from the index's dim: d, then d'. Sizes that are numbers get i, j."""
        initial = getattr(index.size, "name", "?")[0].lower()
        sizes = (size for size in reversed(self.spelled) if size.is_positive and size.is_integer)
        owners = {size.name[0].lower(): size for size in sizes}
        spare = [letter for letter in "ijlmnpqrsuvw" if letter not in owners]
        own = initial.isascii() and initial.isalpha() and initial not in "eo"
        if own and owners.get(initial, index.size) == index.size and initial not in self.letters:
            spare = [initial, f"{initial}'", f"{initial}''", *spare]
        return self._unused(itertools.chain(spare, _primed("i")), in_use)

    def _unused(self, letters: Iterable[str], in_use: Iterable[Atom]) -> Atom:
        taken = self.letters | {atom.text for atom in in_use}
        letter = next(letter for letter in letters if letter not in taken)
        return Atom(letter, letter, "index")


class _Standing(Variable):
    """The parameter that an `Updated` names."""


def _updated(update: Updated) -> Variable:
    return _Standing(update.args[1].name, latex=update.args[2].name or None)


def _is_ours(symbol: sp.Symbol) -> bool:
    """Whether a derivation made it up."""
    if isinstance(symbol, Dim):
        return not symbol.name.isidentifier()
    return type(symbol) is Variable or (isinstance(symbol, Slot) and not isinstance(symbol, Seen))


def _choices(letter: str) -> Iterator[str]:
    yield from (letter, *_SECOND_CHOICES.get(letter, ()))
    while True:
        yield from (rf"\{accent}{{{letter}}}" for accent in ("tilde", "hat", "check", "breve"))
        letter = rf"\tilde{{{letter}}}"


def _starred(name: Name) -> Iterator[Name]:
    for count in itertools.count(1):
        stars = "*" * count
        base = Atom(f"{{{name.base.latex}^{{{stars}}}}}", name.base.text + stars, "word")
        yield Script(base, name.below, name.above)


def _is_echo(symbol: sp.Symbol) -> bool:
    """Whether it is another variable of the same name, seen in another way."""
    return isinstance(symbol, Previous | Seen | _Standing)


def _in_time(symbol: sp.Symbol) -> bool:
    return depth(symbol) == 2


def _row_letter(symbols: list[sp.Symbol]) -> str:
    """m for the rows of a plate of size M, and some to fall back on. A chain has none of these."""
    repeated = list(filter(_in_time, symbols))
    for symbol in repeated:
        if isinstance(symbol, Previous) or getattr(symbol, "previous", None) is not None:
            return ""
        repeated += [p for p in getattr(symbol, "parents", ()) if p.per_step and p not in repeated]
    initials = (getattr(getattr(s, "length", None), "name", "?")[0].lower() for s in repeated)
    return next((letter + "jri" for letter in initials if letter in "ijklmnrs"), "")


def _priority(symbol: sp.Symbol) -> tuple[object, ...]:
    """Who keeps the usual form in a clash: a chosen LaTeX form, and then the plainer name."""
    chosen = bool(getattr(symbol, "latex", None))
    parts = len(re.findall(r"_|[0-9]+", symbol.name))
    rest = getattr(symbol, "_signature", ""), getattr(symbol, "dummy_index", 0)
    return _is_echo(symbol), not chosen, parts, len(symbol.name), symbol.name, *rest


def reached(starts: Iterable[T], children: Callable[[T], Iterable[T]]) -> set[T]:
    """The starts and all below them, each visited once however often it is shared."""
    found: set[T] = set()
    waiting = list(starts)
    while waiting:
        if (part := waiting.pop()) not in found:
            found.add(part)
            waiting += children(part)
    return found


def parts_of(expressions: Iterable[sp.Basic]) -> set[sp.Basic]:
    return reached(expressions, _shown_in)


def _shown_in(part: sp.Basic) -> list[sp.Basic]:
    """Beside its arguments, a node shows its sizes and owners, or a guessed entropy."""
    own = (*part.axes, *getattr(part, "owners", ())) if isinstance(part, Variable) else ()
    extra = getattr(part, "length", None), getattr(getattr(part, "source", 0), "guess", 0)
    return [*part.args, *own, *(shown for shown in extra if isinstance(shown, sp.Basic))]


def _primed(letter: str) -> Iterator[str]:
    return (letter + "'" * count for count in itertools.count())


def _atoms(name: Node) -> list[Atom]:
    if not isinstance(name, Script):
        return [name] if isinstance(name, Atom) else []
    return [a for part in (name.base, *name.below, name.above) if part for a in _atoms(part)]


def _text(name: Node) -> str:
    return "".join(atom.text for atom in _atoms(name))


def _subscripts(name: Name) -> list[str]:
    return [_text(script) for script in name.below]
