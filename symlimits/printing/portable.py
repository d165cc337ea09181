"""LaTeX in ASCII, with letters from the fonts that every TeX installation has."""

import re
import unicodedata

from .escape import GREEK, MATHS_ACCENTS, pairs

_LETTERS = pairs("ßøØæÆœŒłŁı", "ss o O ae AE oe OE l L i")
_T1_LETTERS = pairs("þÞðÐđĐŋŊ", "th TH dh DH dj DJ ng NG")
_ACCENTS = pairs(
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0328\u0331",
    "` ' ^ ~ = u . \" r H v d c k b",
)
_MATHS_ACCENTS = MATHS_ACCENTS | pairs("\u0300\u0301\u0308", "grave acute ddot")
# Where the AMS font wncyr keeps each letter. It comes with amssymb, and T2A fonts need not.
_CYRILLIC = {
    **dict(zip("абвгдезиклмнопрстуфхцчшщыјАБВГДЕЗИКЛМНОПРСТУФХЦЧШЩЫЈ",
               "abvgdeziklmnoprstufhcqxwyjABVGDEZIKLMNOPRSTUFHCQXWYJ", strict=True)),
    **{letter: rf"\char{slot}" for slot, letter in
       enumerate("ЊЉЏЭІЄЂЋњљџэієђћЮЖЙЁѴѲЅЯюжйёѵѳѕя")},
    "Ь": r"\char94", "Ъ": r"\char95", "ь": r"\char126", "ъ": r"\char127",
}  # fmt: skip
_SPELLINGS = {
    **{letter: rf"\cyrillic{{{code}}}" for letter, code in _CYRILLIC.items()},
    **{letter: rf"{{\{name}}}" for letter, name in _LETTERS.items()},
    **{letter: rf"\UseTextSymbol{{T1}}{{\{name}}}" for letter, name in _T1_LETTERS.items()},
    **{letter: rf"\ensuremath{{\{name}}}" for letter, name in GREEK.items()},
    **pairs("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "A B E Z H I K M N O P T X o"),  # Greek letters that look Latin
}
_CYRILLIC_MACRO = r"""\providecommand{\cyrillic}[1]{\mbox{%
  \font\cyrillicfont=wncyr10 at\csname f@size\endcsname pt\relax\cyrillicfont#1}}
"""


def portable(source: str) -> str:
    """The body of a document. A letter that those fonts lack, such as 名, shows as its number."""
    composed = unicodedata.normalize("NFC", source)
    written = re.sub(r"[^\x00-\x7f][\u0300-\u036f]*|[A-Za-z][\u0300-\u036f]+", _letter, composed)
    return _CYRILLIC_MACRO * (r"\cyrillic{" in written) + written


def _letter(match: re.Match[str]) -> str:
    cluster = match[0]
    base, *marks = list(cluster if cluster in _SPELLINGS else unicodedata.normalize("NFD", cluster))
    shown = base if base.isascii() else _SPELLINGS.get(base)
    if shown is None or not set(marks) <= _ACCENTS.keys():
        return "".join(f"(U+{ord(character):04X})" for character in cluster)
    for mark in marks:
        # A text accent sits on one Latin letter only. One of maths sits on anything.
        if mark in _MATHS_ACCENTS and shown.startswith("\\"):
            shown = rf"\ensuremath{{\{_MATHS_ACCENTS[mark]}{{\text{{{shown}}}}}}}"
        elif _ACCENTS[mark] == "k":
            shown = rf"\UseTextAccent{{T1}}{{\k}}{{{shown}}}"
        else:
            shown = rf"\{_ACCENTS[mark]}{{{shown}}}"
    return shown
