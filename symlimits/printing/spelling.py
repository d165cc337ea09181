"""How one name is written: sigma2_obs is σ² with the subscript obs."""

import re

from .escape import GREEK, MATHS_ACCENTS, latex_word
from .glyphs import in_unicode
from .tree import TWO, Atom, Name, Node, Script, number

_LETTER_OF = {name: letter for letter, name in GREEK.items()}
_ALIASES = {"lam": "lambda", "lamda": "lambda", "lambda_": "lambda", "Lam": "Lambda"}
_OPERATORS = "log exp sin cos tan sinh cosh tanh max min tr diag sigmoid softplus softmax sign erf"
_OPERATORS += " normcdf normpdf Cov Var"
_RESERVED = frozenset(
    [*_OPERATORS.split(), "new", "Id", "Beta", "besseli", "digamma", "lgamma", "seen"]
)

_TOKEN = r"(?:\\[A-Za-z]+|[A-Za-z0-9])"
_BASE = rf"(?:\\[A-Za-z]+\{{[^{{}}]*\}}|\\(?:bar|hat|tilde|vec|dot) ?{_TOKEN}|{_TOKEN})"
_SCRIPT = rf"(?:\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}}|\\[A-Za-z]+\{{[^{{}}]*\}}|{_TOKEN})"


def spell(name: str, squared: bool = False) -> Name:
    """With `squared`, a 2 after the first letter is a power and not a subscript."""
    head, *rest = _ALIASES.get(name, name).split("_")
    if not head or not all(rest) or head in _RESERVED or "new" in rest:
        return verbatim(name)
    numbered = re.fullmatch(r"(\D+)([0-9]+)", head)
    if numbered and _piece(numbered[1]).kind == "letter":
        head, rest = numbered[1], rest if squared else [numbered[2], *rest]
    return Script(_piece(head), tuple(map(_piece, rest)), TWO if squared else None)


def verbatim(name: str) -> Name:
    """As it was typed, for a name whose usual form would be misread."""
    return Script(Atom(latex_word(name, "mathtt"), f"‘{name}’", "word"))


def _piece(word: str) -> Atom:
    if word[1:] in MATHS_ACCENTS and (letter := _piece(word[0])).kind == "letter":
        return Atom(f"\\{MATHS_ACCENTS[word[1:]]}{{{letter.latex}}}", word)
    command = GREEK.get(word) or _ALIASES.get(word, word)
    if command in _LETTER_OF:
        return Atom(f"\\{command}", _LETTER_OF[command])
    if word.isascii() and word.isdigit():
        return number(word)
    if word.isascii() and len(word) == 1:
        return Atom(word, word)
    return Atom(latex_word(word), word, "word")


def spell_override(latex: str, name: str) -> Name:
    """A user's own LaTeX, taken apart where possible so that it can carry more scripts."""
    latex = re.sub(r"^\{([^{}]+)\}$", r"\1", latex.strip())
    latex = "".join(f"\\{GREEK[c]} " if c in GREEK else c for c in latex).strip()
    if r"\text" not in latex:  # other letters exist in text mode only
        latex = re.sub(r"[^\x00-\x7f]+", lambda run: f"{{{latex_word(run[0])}}}", latex)
    latex = re.sub(r"(?<!\\) +(?=[_^}])", "", latex)
    parts = re.fullmatch(rf"({_BASE})(?:_({_SCRIPT}))?(?:\^({_SCRIPT}))?(?:_({_SCRIPT}))?", latex)
    if parts is None or (parts[2] and parts[4]):
        if re.fullmatch(rf"{_BASE}'+", latex):
            return Script(Atom(f"{{{latex}}}", name, "word"))
        return Script(Atom(latex, name, "loose"))
    base, lower, upper = _fragment(parts[1]), parts[2] or parts[4], parts[3]
    if base.kind != "letter" and not lower and not upper:
        return Script(Atom(latex, name, "letter" if len(name) == 1 else "word"))
    scripts: tuple[Node, ...] = (_fragment(lower),) if lower else ()
    return Script(base, scripts, _fragment(upper) if upper else None)


def _fragment(latex: str) -> Atom:
    latex = latex[1:-1] if latex[0] == "{" else latex
    if latex.isdigit():
        return number(latex)
    if latex[1:] in _LETTER_OF and latex[0] == "\\":
        return _piece(latex[1:])
    return Atom(latex, in_unicode(latex), "letter" if len(latex) == 1 else "word")


def is_loose(latex: str) -> bool:
    """Whether fixed notation needs brackets to be a factor."""
    return bool(re.search(r"[-+/=<>]|\\sum|\\int|\\prod|\\log|\\max", _outside_brackets(latex)))


def is_one_term(latex: str) -> bool:
    """Whether fixed notation can stand in a sum without brackets, as log p(y) can."""
    return not re.search(r"[-+=<>]|\\pm|\\mp", _outside_brackets(latex))


def _outside_brackets(latex: str) -> str:
    enclosed = r"\{[^{}]*\}|\([^()]*\)|\[[^\[\]]*\]|\\langle.*?\\rangle"
    while (shorter := re.sub(enclosed, "", latex)) != latex:
        latex = shorter
    return latex
