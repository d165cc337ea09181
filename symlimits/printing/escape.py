"""Any text, made safe for pdflatex with its default fonts, or for Markdown."""

import re
import unicodedata


def _pairs(characters: str, commands: str) -> dict[str, str]:
    return dict(zip(characters, commands.split(), strict=True))


GREEK = _pairs(
    "αβγδϵεζηθϑικλμνξπϖρϱσςτυϕφχψωΓΔΘΛΞΠΣΥΦΨΩℓ",
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi "
    "pi varpi rho varrho sigma varsigma tau upsilon phi varphi chi psi omega "
    "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell",
)
SIGNS = _pairs(
    "∂⟨⟩‖≤≥≠≈→←↦⇒⇔∞∝·×±∑∏∫√∈∼⊤⊙∇≡∀",
    "partial langle rangle | le ge ne approx to leftarrow mapsto Rightarrow Leftrightarrow infty "
    "propto cdot times pm Sigma Pi int surd in sim top odot nabla equiv forall",
)
RAISED = dict(zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁽⁾ⁿˣ", "0123456789+-()nx", strict=True))
LOWERED = dict(zip("₀₁₂₃₄₅₆₇₈₉₊₋ₜₖₙᵢⱼₕ", "0123456789+-tknijh", strict=True))

_MATHS = {
    **{character: f"\\{name}" for character, name in (GREEK | SIGNS).items()},
    **{character: f"{{}}^{{{plain}}}" for character, plain in RAISED.items()},
    **{character: f"{{}}_{{{plain}}}" for character, plain in LOWERED.items()},
    **_pairs("<>|−½ᵀ′\\{}~", r"< > | - \frac{1}{2} {}^\top {}' \backslash \{ \} \sim"),
}
_TEXT = {
    **{character: f"\\{character}" for character in "#$%&_"},
    **_pairs('^"`–—‘’“”…[]', r"\^{} '' {`} -- --- ` ' `` '' \ldots{} {[} {]}"),
    **_pairs("ßøØæÆœŒłŁ", r"\ss{} \o{} \O{} \ae{} \AE{} \oe{} \OE{} \l{} \L{}"),
}
_TEXT_ACCENTS = _pairs(
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "` ' ^ ~ = u . \" r v c"
)
MATHS_ACCENTS = _pairs(
    "\u0302\u0303\u0304\u0305\u0306\u0307\u030c", "hat tilde bar bar breve dot check"
)


def latex_text(text: str) -> str:
    """For text mode. A character that the fonts lack shows as its code point."""
    clusters = re.findall(r".[\u0300-\u036f]*", unicodedata.normalize("NFC", text), re.DOTALL)
    return "".join(map(_cluster, clusters))


def _cluster(cluster: str) -> str:
    if cluster in _TEXT:
        return _TEXT[cluster]
    if cluster in _MATHS:
        return f"${_MATHS[cluster]}$"
    if cluster.isspace():
        return " "
    if cluster.isascii() and cluster.isprintable():
        return cluster
    base, *marks = list(unicodedata.normalize("NFD", cluster))
    latin = base.isascii() and base.isalpha()
    if len(marks) == 1:
        if marks[0] in MATHS_ACCENTS and (base in GREEK or (latin and len(cluster) == 2)):
            return f"$\\{MATHS_ACCENTS[marks[0]]}{{{_MATHS.get(base, base)}}}$"
        if latin and marks[0] in _TEXT_ACCENTS:
            return f"\\{_TEXT_ACCENTS[marks[0]]}{{{base}}}"
    return "".join(f"(U+{ord(character):04X})" for character in cluster)


def latex_word(word: str, font: str = "mathrm") -> str:
    """A name for maths mode, as one upright word."""
    letters = []
    for letter in word:
        if letter.isascii() and letter.isalnum():
            letters.append(letter)
        elif letter == "_":
            letters.append(r"\_")
        elif letter in _MATHS:
            letters.append(f"{{{_MATHS[letter]}}}")
        else:
            letters.append(rf"\text{{{latex_text(letter)}}}")
    return f"\\{font}{{{''.join(letters)}}}"


def markdown_text(text: str) -> str:
    # Jupyter looks for maths before it reads Markdown, and takes \[ and \$ for its own.
    entities = {c: f"&#{ord(c)};" for c in "\\$[]|"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    escaped = {c: f"\\{c}" for c in "`*_#~"} | entities | {"\n": " "}
    return text.translate(str.maketrans(escaped))
