"""The recursions that give the marginals of a chain from the potentials of its steps."""

from typing import Any

from ...printing import Equation, phrase, prose

# #1 is the number of steps.
_FORWARD = {
    r"\alpha_1(s)": r"\omega_1(s)",
    r"\alpha_t(s)": r"\sum_{s'} \alpha_{t-1}(s')\, \omega_t(s', s)",
}
_BACKWARD = {
    r"\beta_{#1}(s)": "1",
    r"\beta_{t-1}(s')": r"\sum_s \omega_t(s', s)\, \beta_t(s)",
}
_MARGINALS = {
    r"q_t(s)": r"\alpha_t(s)\, \beta_t(s) / Z",
    r"q_{t-1,t}(s', s)": r"\alpha_{t-1}(s')\, \omega_t(s', s)\, \beta_t(s) / Z",
    "Z": r"\sum_s \alpha_{#1}(s)",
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


def _equations(formulas: dict[str, str], length: Any) -> list[Equation]:
    def side(latex: str) -> Any:
        return phrase(latex, *[length] * ("#1" in latex))

    return [Equation(side(left), side(right)) for left, right in formulas.items()]


def forward_backward(length: Any) -> list[Any]:
    return [
        prose("The forward recursion is"),
        *_equations(_FORWARD, length),
        prose("and the backward one"),
        *_equations(_BACKWARD, length),
        prose("The probabilities of a state, and of two in a row, are then"),
        *_equations(_MARGINALS, length),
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
