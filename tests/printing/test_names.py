"""Our own symbols give way to the user's."""

import re
import unicodedata

import pytest
import sympy as sp
from sympy.core.symbol import Str

import symlimits as sl
from symlimits.expressions import Entry, Total, Variable, fresh
from symlimits.printing import (
    AllSteps,
    Equation,
    Notation,
    RowSum,
    Steps,
    density,
    phrase,
    prose,
    text,
)

D, T = sl.dims("D T")
LETTERS = [*"xmgQFqpHTtIEje", "Delta", "pi", "ell", "Sigma"]


def spelled(letter):
    return letter if len(letter) == 1 else f"\\{letter}"


@pytest.mark.parametrize("by_latex", [False, True])
@pytest.mark.parametrize("show", [sl.latex, text])
def test_no_letter_of_ours_looks_like_one_of_the_user_s(by_latex, show):
    theirs = [
        sl.param(f"user{n}", latex=spelled(letter)) if by_latex else sl.param(letter)
        for n, letter in enumerate(LETTERS)
    ]
    fonts = [r"\mathcal{H}", r"\mathrm{E}", r"\bar{Q}", r"\tilde{m}", "P"]
    ours = [Notation(latex) for latex in [*map(spelled, LETTERS), *fonts]]
    helpers = [Variable(name) for name in ("x", "m", "Delta")]
    for own in (ours, helpers):
        terms = show(sp.Add(*theirs, *own)).split(" + ")
        assert len(set(terms)) == len(theirs) + len(own)


def test_a_parameter_named_q():
    net = sl.Network(sl.observed("y", sl.Normal(0, var=sl.param("Q", domain="positive"))))
    steps = net.m_step()["Q"].steps
    assert r"\frac{\partial\mathcal{Q}}{\partial Q}" in steps._repr_markdown_()
    assert "∂𝒬/∂Q" in text(steps)
    assert sl.latex(net.gap()).startswith(r"\mathcal{Q} - \bar{\mathcal{Q}} = ")


def test_a_letter_gives_way_alike_in_prose_notation_and_helpers():
    m = Variable("m", (D,))
    steps = Steps([prose(r"Let $m \ge #1$ hold for #1.", sl.param("m")), Equation(m, 2 * m)])
    assert text(steps).split("\n") == ["Let μ ≥ m hold for m.", "    μ = 2μ"]


def test_a_helper_s_subscript_is_the_node_s_symbol():
    z = sl.latent("state", sl.Normal(0, var=1), latex=r"\zeta")
    for helper in (Variable("mu_state"), Variable("mean", latex=r"\mu_{state}")):
        assert sl.latex(Equation(helper, z + sl.param("mu"))) == r"\tilde{\mu}_\zeta = \zeta + \mu"


def test_the_step_gives_way_everywhere():
    z = sl.chain("z", sl.Normal(0, var=1), lambda z: sl.Normal(z, var=1), T)
    body = sl.param("t") * z * Variable("m", latex="m_{t|t-1}")
    total = RowSum(body, Str("next"), Str("point"), T, Str("sum"))
    shown = Equation(density("q", [AllSteps(z)]), total)
    assert sl.latex(shown) == r"q(z_{n,1:T_n}) = \sum_{s=2}^{T_n}m_{s|s-1}tz_{ns}"


def test_phrases_keep_the_user_s_letters():
    p, x = sl.param("p"), sl.param("x")
    mean = phrase(r"\mathrm{E}_q[\log #1]", density("p", [x], [p]))
    assert text(mean) == "E_q[log P(x | p)]"


def test_an_index_avoids_the_letters_inside_a_user_s_latex():
    d = fresh(D)
    shown = sl.latex(Total(sp.exp(Entry(sl.param("v", D), d) * sl.param("a", latex="d + 1")), d))
    assert shown.startswith(r"\sum_i")


def test_the_pi_in_our_notation_is_the_number():
    assert text(Equation(Notation(r"2\pi"), sl.param("pi"))) == "2π = π̃"


def test_a_report_keeps_its_letters_from_the_user_s():
    z = sl.latent("q", sl.Bernoulli(sl.param("p", domain="unit")))
    y = sl.Normal(sl.param("F") * z + sl.param("N"), var=sl.param("Q", domain="positive"))
    shown = text(sl.Network(sl.observed("Delta", y)).report())
    assert "ℱ = 𝒬 + 1/N_all H[q̃]" in unicodedata.normalize("NFC", shown)
    assert "Δ̃[Δ] = " in shown and "∂Q/" not in shown


def test_one_letter_counts_the_rows_throughout_a_formula():
    shown = str(sl.models.lda().limit(expected=True))
    assert len(set(re.findall("⟩_(.)", shown))) == 1
