"""Formulas spelled in ASCII, for the names and comments of exported source."""

import re
import unicodedata

from .escape import GREEK, LOWERED, MATHS_ACCENTS, RAISED, SIGNS

_SPELLED = GREEK | SIGNS | {"∑": "sum", "∏": "prod", "√": "sqrt", "∞": "inf", "𝟏": "ones"}
_SPELLED |= dict(zip("⟨⟩·×−–—∼‘’“”∖′", "<>*x---~''\"\"\\'", strict=True))
_SPELLED |= {"‖": "||", "≤": "<=", "≥": ">=", "≠": "!=", "≈": "~=", "→": "->", "←": "<-"}
_SPELLED |= {"±": "+/-", "…": "...", "½": "(1/2)", "⊙": ".*", "ᵀ": "^T", "𝒩": "N", "∎": "QED"}
_UNIT = re.compile(f"[{''.join(RAISED)}]+|[{''.join(LOWERED)}]+|.[\u0300-\u036f]*", re.DOTALL)


def in_ascii(text: str) -> str:
    """2πeσ² is 2 pi e sigma^2."""
    pieces: list[str] = []
    after_word = False
    for unit in _UNIT.findall(text):
        piece = unit if unit.isascii() else _spelled(unit)
        is_word = piece != unit and piece[0] != "\\"
        if (
            (is_word or after_word)
            and pieces
            and _is_letter(pieces[-1][-1])
            and _is_letter(piece[0])
        ):
            pieces.append(" ")
        pieces.append(piece)
        after_word = is_word
    return "".join(pieces)


def _is_letter(character: str) -> bool:
    return character.isalpha() or character.isdecimal()


def _spelled(unit: str) -> str:
    for mark, plain in (("^", RAISED), ("_", LOWERED)):
        if unit[0] in plain:
            script = "".join(map(plain.__getitem__, unit))
            return mark + (script if script.isalnum() else f"({script})")
    letter, *marks = list(unit)
    name = unicodedata.name(letter, "")
    if "SCRIPT CAPITAL" in name or "DOUBLE-STRUCK CAPITAL" in name:
        letter = _SPELLED.get(letter, ("cal" if "SCRIPT" in name else "bb") + name[-1])
    pieces = [_SPELLED.get(letter, letter), *(f"_{MATHS_ACCENTS.get(m, m)}" for m in marks)]
    return "".join(pieces).encode("ascii", "backslashreplace").decode()
