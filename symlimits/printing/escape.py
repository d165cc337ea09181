"""Any text, made safe for LaTeX or for Markdown. Letters stay as they are: see `portable`."""

import re
import unicodedata


def pairs(characters: str, commands: str) -> dict[str, str]:
    return dict(zip(characters, commands.split(), strict=True))


GREEK = pairs(
    "αβγδϵεζηθϑικλμνξπϖρϱσςτυϕφχψωΓΔΘΛΞΠΣΥΦΨΩℓ",
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi "
    "pi varpi rho varrho sigma varsigma tau upsilon phi varphi chi psi omega "
    "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell",
)
SIGNS = pairs(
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
    **pairs("<>|−½ᵀ′\\{}~", r"< > | - \frac{1}{2} {}^\top {}' \backslash \{ \} \sim"),
}
_TEXT = {
    **{character: f"\\{character}" for character in "#$%&_"},
    **pairs('^"`–—‘’“”…[]', r"\^{} '' {`} -- --- ` ' `` '' \ldots{} {[} {]}"),
}
MATHS_ACCENTS = pairs(
    "\u0302\u0303\u0304\u0305\u0306\u0307\u030c", "hat tilde bar bar breve dot check"
)


def latex_text(text: str) -> str:
    """For text mode."""
    clusters = re.findall(r".[\u0300-\u036f]*", unicodedata.normalize("NFC", text), re.DOTALL)
    return "".join(map(_cluster, clusters))


def _cluster(cluster: str) -> str:
    if cluster in _TEXT:
        return _TEXT[cluster]
    if cluster in _MATHS:
        return f"${_MATHS[cluster]}$"
    base, marks = cluster[0], cluster[1:]
    if marks in MATHS_ACCENTS and (base in GREEK or base.isascii()):
        return f"$\\{MATHS_ACCENTS[marks]}{{{_MATHS.get(base, base)}}}$"
    return cluster if cluster.isprintable() else " "


def latex_word(word: str, font: str = "mathrm") -> str:
    """A name for maths mode, as one upright word.

    MathJax and KaTeX take any letter inside \\text, but no command for one.
    """
    pieces, signs = [], re.escape("".join(_MATHS))
    accented = f"[A-Za-z{''.join(GREEK)}][{''.join(MATHS_ACCENTS)}]"
    for run in re.findall(f"{accented}|[_{signs}]|(?:(?!{accented})[^_{signs}])+", word):
        if re.fullmatch(accented, run):
            pieces.append(f"{{{_cluster(run).strip('$')}}}")
        elif run == "_":
            pieces.append(r"\_")
        elif run in _MATHS:
            pieces.append(f"{{{_MATHS[run]}}}")
        elif run.isascii() and run.isalnum():
            pieces.append(run)
        else:
            command = "texttt" if font == "mathtt" else "text"
            pieces.append(rf"\{command}{{{latex_text(run)}}}")
    alone = len(pieces) == 1 and pieces[0].startswith(r"\text")
    return pieces[0] if alone else f"\\{font}{{{''.join(pieces)}}}"


def markdown_text(text: str) -> str:
    # Jupyter looks for maths before it reads Markdown, and takes \[ and \$ for its own.
    entities = {c: f"&#{ord(c)};" for c in "\\$[]|"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    escaped = {c: f"\\{c}" for c in "`*_#~"} | entities | {"\n": " "}
    return text.translate(str.maketrans(escaped))
