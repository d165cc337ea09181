"""The names in one formula or document: no two things share one."""

import itertools
import re
from collections.abc import Iterable, Iterator

import sympy as sp

from ..expressions import Index, Previous, Seen, Updated, Variable
from .notation import Notation
from .spelling import spell, spell_override, verbatim
from .tree import BESSEL, Atom, Script, operator

# What stands in for a standard symbol when a user's variable has its letter.
_STANDARD = {
    "sigmoid": (Atom(r"\sigma", "σ"), operator("sigmoid")),
    "digamma": (Atom(r"\psi", "ψ"), operator("digamma")),
    "gamma": (Atom(r"\Gamma", "Γ"), operator("Gamma")),
    "euler": (Atom(r"\gamma", "γ"), Atom(r"\gamma_{\mathrm{Euler}}", "γ_Euler", "word")),
    "beta": (Atom("B", "B"), operator("Beta")),
    "bessel": (BESSEL, operator("BesselI")),
    "identity": (Atom("I", "I"), Atom(r"\mathrm{Id}", "Id", "word")),
}


class Names:
    """With `typed`, every name stays as the user typed it."""

    def __init__(self, *expressions: sp.Basic, typed: bool = False) -> None:
        self.typed = typed
        self.spelled: dict[sp.Symbol, Script] = {}
        self.letters: set[str] = set()  # every letter that a name uses, subscripts included
        self.constants: set[str] = set()
        self.stacks: set[sp.Expr] = set()  # dims that count things, as K counts the means μ_k
        self.time: Atom | None = None
        self.include(*expressions)

    def include(self, *expressions: sp.Basic) -> None:
        parts = _parts(expressions)
        if sp.pi in parts:
            self.constants.add("π")
        if sp.E in parts:
            self.constants.add("e")
        symbols = [part for part in parts if isinstance(part, sp.Symbol)]
        symbols += [_updated(part) for part in parts if isinstance(part, Updated)]
        self.letters.update(part.text for part in parts if isinstance(part, Notation))
        symbols.sort(key=_priority)
        names = {symbol.name for symbol in (*symbols, *self.spelled)}
        for symbol in symbols:
            if symbol not in self.spelled:
                self._register(symbol, names)
        if self.time is None and any(map(_in_time, symbols)):
            self.time = self._unused(itertools.chain("tsn", _primed("t")), ())
            self.letters.add(self.time.text)

    def _register(self, symbol: sp.Symbol, names: set[str]) -> None:
        if getattr(symbol, "states", None) is not None:
            self.stacks.add(symbol.states)
        self.stacks.update(getattr(symbol, "axes", ())[:-2])
        twin = self.variable(symbol.name)
        if twin is not None and (_is_echo(symbol) or _is_echo(twin)):
            self.spelled[symbol] = self.spelled[twin]
            return
        options = self._options(symbol, names)
        chosen = next(name for name in options if self.typed or self._is_clear(name))
        self.spelled[symbol] = chosen
        self.letters.update(atom.text for atom in chosen.walk() if isinstance(atom, Atom))

    def _options(self, symbol: sp.Symbol, names: set[str]) -> Iterator[Script]:
        name = symbol.name
        if self.typed:
            yield Script(Atom(name, name, "word"))
        if latex := getattr(symbol, "latex", None):
            yield spell_override(latex, name)
        # Beside a sigma1, sigma2 is the second sigma.
        squared = (
            re.fullmatch(r"(?:sigma|σ)2(_.+)?", name) and name.replace("2", "1", 1) not in names
        )
        usual = spell(name, bool(squared))
        base = usual.base
        assert isinstance(base, Atom)
        if base.text in self.constants and not usual.below:
            yield Script(Atom(rf"\tilde{{{base.latex}}}", base.text + "\u0303"))
        yield usual
        if len(name) > 1:
            yield verbatim(name)
        for count in itertools.count(1):
            stars = Atom(f"{{{base.latex}^{{{'*' * count}}}}}", base.text + "*" * count, "word")
            yield Script(stars, usual.below, usual.above)

    def _is_clear(self, name: Script) -> bool:
        """Whether it differs from every other name, and from their powers and entries."""
        assert isinstance(name.base, Atom)
        if name.base.text in self.constants and not name.below:
            return False
        for symbol, other in self.spelled.items():
            assert isinstance(other.base, Atom)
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

    def of(self, symbol: sp.Expr) -> Script:
        """The name of a symbol, or of the parameter that an `Updated` stands for."""
        symbol = _updated(symbol) if isinstance(symbol, Updated) else symbol
        if symbol not in self.spelled:
            self.include(symbol)
        return self.spelled[symbol]

    def variable(self, name: str) -> sp.Symbol | None:
        return next((symbol for symbol in self.spelled if symbol.name == name), None)

    def standard(self, meaning: str) -> Atom:
        letter, word = _STANDARD[meaning]
        return word if self.typed or letter.text in self.letters else letter

    def index(self, index: Index, in_use: Iterable[Atom]) -> Atom:
        """A letter from the index's dim: d, then d'. Sizes that are numbers get i, j."""
        initial = getattr(index.size, "name", "?")[0].lower()
        owners = {
            symbol.name[0].lower(): symbol
            for symbol in reversed(self.spelled)
            if symbol.is_positive and symbol.is_integer
        }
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


def _is_echo(symbol: sp.Symbol) -> bool:
    """Whether it is another variable of the same name, seen in another way."""
    return isinstance(symbol, Previous | Seen | _Standing)


def _in_time(symbol: sp.Symbol) -> bool:
    return isinstance(symbol, Previous) or getattr(symbol, "per_step", False)


def _priority(symbol: sp.Symbol) -> tuple[object, ...]:
    """Who keeps the usual form in a clash: a chosen LaTeX form, and then the plainer name."""
    chosen = bool(getattr(symbol, "latex", None))
    parts = len(re.findall(r"_|[0-9]+", symbol.name))
    rest = getattr(symbol, "_signature", ""), getattr(symbol, "dummy_index", 0)
    return _is_echo(symbol), not chosen, parts, len(symbol.name), symbol.name, *rest


def _parts(expressions: Iterable[sp.Basic]) -> set[sp.Basic]:
    found: set[sp.Basic] = set()
    waiting = list(expressions)
    while waiting:
        if (part := waiting.pop()) not in found:
            found.add(part)
            waiting += part.args
            if isinstance(part, Variable):
                waiting += part.axes
    return found


def _primed(letter: str) -> Iterator[str]:
    return (letter + "'" * count for count in itertools.count())


def _text(node: object) -> str:
    assert isinstance(node, Atom | Script)
    return "".join(atom.text for atom in node.walk() if isinstance(atom, Atom))


def _subscripts(name: Script) -> list[str]:
    return [_text(script) for script in name.below]
