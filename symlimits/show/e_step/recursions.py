"""The recursions that give the marginals of a chain from the potentials of its steps."""

from typing import Any

from ...expressions import fresh_indices
from ...printing import Equation, phrase, prose

# #1 is the number of steps, #2 a state, and #3 the state one step earlier.
_FORWARD = {
    r"\alpha_1(#2)": r"\omega_1(#2)",
    r"\alpha_t(#2)": r"\sum_{#3} \alpha_{t-1}(#3)\, \omega_t(#3, #2)",
}
_BACKWARD = {
    r"\beta_{#1}(#2)": "1",
    r"\beta_{t-1}(#3)": r"\sum_{#2} \omega_t(#3, #2)\, \beta_t(#2)",
}
_MARGINALS = {
    r"q_t(#2)": r"\alpha_t(#2)\, \beta_t(#2) / Z",
    r"q_{t-1,t}(#3, #2)": r"\alpha_{t-1}(#3)\, \omega_t(#3, #2)\, \beta_t(#2) / Z",
    "Z": r"\sum_{#2} \alpha_{#1}(#2)",
}
_FILTER = {
    r"G_t": r"(R_{t-1} + U_t)^{-1}",
    r"R_t": r"J_t - O_t G_t O_t^\top",
    r"f_t": r"b_t - O_t G_t (f_{t-1} + g_t)",
}
_SMOOTHER = {
    r"m_{t-1}": r"G_t (f_{t-1} + g_t - O_t^\top m_t)",
    r"S_{t-1}": r"G_t + G_t O_t^\top S_t O_t G_t",
    r"S_{t,t-1}": r"-S_t O_t G_t",
}


def _equations(formulas: dict[str, str], *parts: Any) -> list[Equation]:
    def side(latex: str) -> Any:
        used = [part if f"#{n + 1}" in latex else 0 for n, part in enumerate(parts)]
        return phrase(latex, *(used if "#" in latex else ()))

    return [Equation(side(left), side(right)) for left, right in formulas.items()]


def forward_backward(length: Any, states: Any) -> list[Any]:
    parts = length, *fresh_indices([states, states])
    return [
        prose(
            r"Write $\omega_t(#3, #2)$ for the potential in the states at the steps $t-1$ and $t$. "
            "The forward recursion is",
            *parts,
        ),
        *_equations(_FORWARD, *parts),
        prose("and the backward one"),
        *_equations(_BACKWARD, *parts),
        prose("The probabilities of a state, and of two in a row, are then"),
        *_equations(_MARGINALS, *parts),
    ]


def gaussian_smoother(length: Any) -> list[Any]:
    """The Kalman filter in information form, and the Rauch-Tung-Striebel smoother."""
    return [
        prose("The forward recursion starts at $R_1 = J_1$ and $f_1 = b_1$:"),
        *_equations(_FILTER, length),
        prose(
            "The backward one starts at $S_{#1} = R_{#1}^{-1}$ and $m_{#1} = S_{#1} f_{#1}$. It "
            "gives each step's mean and covariance, and the covariance of two in a row:",
            length,
        ),
        *_equations(_SMOOTHER, length),
    ]
