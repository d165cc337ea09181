"""The letters in a piece of LaTeX, and the same piece as text for a terminal."""

import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress

from .escape import GREEK, MATHS_ACCENTS, SIGNS

_CHARACTERS = {name: character for character, name in (SIGNS | GREEK).items()}
_CHARACTERS |= {"sum": "∑", "prod": "∏", "|": "‖", "mid": "|", "leq": "≤", "geq": "≥", "neq": "≠"}
_CHARACTERS |= {"dots": "…", "ldots": "…", "cdots": "…", "gets": "←", "setminus": "∖"}
_CHARACTERS |= {",": " ", ";": " ", " ": " ", "quad": "  ", "qquad": "  ", "!": ""}
_SIZES = re.compile(r"\\(?:left|right|[Bb]igg?[lr]?|displaystyle)(?![A-Za-z])")
_MARKS = {name: mark for mark, name in reversed(MATHS_ACCENTS.items())}

_GROUP = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_LETTER = rf"\\(?:{'|'.join(GREEK.values())})(?![A-Za-z])|[A-Za-z]"
_PIECE = re.compile(
    rf"(?P<letter>\\math(?:cal|bb|scr|frak|sf)\{{[A-Za-z]\}}|\\mathrm\{{E\}}|{_LETTER})"
    rf"|\\(?:mathrm|mathtt|text[a-z]*|operatorname\*?|begin|end)(?P<word>{_GROUP})"
    r"|\\[A-Za-z]+|\\."
)
_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|.", re.DOTALL)


def letters_in(latex: str) -> list[str]:
    """The letters that stand for something: Q and \\mathcal{H}, but not those of \\log."""
    return [piece["letter"] for piece in _PIECE.finditer(latex) if piece["letter"]]


def words_in(latex: str) -> list[str]:
    """The upright words."""
    return [piece["word"][1:-1] for piece in _PIECE.finditer(latex) if piece["word"]]


def with_letters(latex: str, replacement: Callable[[str], str]) -> str:
    def replaced(piece: re.Match[str]) -> str:
        if not piece["letter"] or (new := replacement(piece[0])) == piece[0]:
            return piece[0]
        after_command = re.search(r"(?:[_^]|\\[A-Za-z]+) ?$", latex[: piece.start()])
        return f"{{{new}}}" if after_command else new

    return _PIECE.sub(replaced, latex)


def tokens(latex: str) -> list[str]:
    """Commands and characters, last first, to be popped."""
    return _TOKEN.findall(latex)[::-1]


def in_unicode(latex: str, taken: Collection[str] = ()) -> str:
    """A calligraphic letter shows as the plain one, which every font has, unless that is taken."""
    waiting = tokens(_SIZES.sub("", latex))

    def group() -> str:
        shown = ""
        while waiting and waiting[-1] != "}":
            shown += item()
        del waiting[-1:]
        return shown

    def argument() -> str:
        while waiting and waiting[-1] == " ":
            waiting.pop()
        return item() if waiting else ""

    def item() -> str:
        token = waiting.pop()
        name = token[1:]
        if token == "{":
            return group()
        if token in "_^":
            script = argument()
            if token + script == "^⊤":
                return "ᵀ"
            return token + (script if re.fullmatch(r"[^\W_]+|.\W?", script) else f"{{{script}}}")
        if token[0] != "\\":
            return token
        if name in _MARKS:
            return argument() + _MARKS[name]
        if name in ("frac", "tfrac"):
            parts = argument(), argument()
            fenced = (part if part.lstrip("#").isalnum() else f"({part})" for part in parts)
            return "/".join(fenced) + " "
        if name in ("mathcal", "mathscr", "mathbb"):
            letter = argument()
            plain = name != "mathbb" and letter not in taken and letter != "N"
            return letter if plain else _styled(letter, name)
        if name.startswith(("math", "text", "bold", "operatorname")):
            return argument()
        shown = _CHARACTERS.get(name, name)
        if (name in GREEK.values() or name == "langle") and waiting[-1:] == [" "]:
            spaced = waiting[-2:-1] and not waiting[-2].isalpha()
            del waiting[len(waiting) - (not spaced) :]  # the space only ends the command
        return shown

    return re.sub(r"(?<=\S) {2}(?=\S)", " ", group()).strip()


def _styled(letter: str, font: str) -> str:
    style = "DOUBLE-STRUCK" if font == "mathbb" else "SCRIPT"
    for name in (f"MATHEMATICAL {style} CAPITAL {letter}", f"{style} CAPITAL {letter}"):
        with suppress(KeyError):
            return unicodedata.lookup(name)
    return letter
