import pytest
import sympy as sp

import symlimits as sl
from symlimits.printing import Equation, Paragraph, Steps, Table, as_article, text

D, H = sl.dims("D H")
GAUSSIAN = r"-\frac{D}{2}\log(2\pi e\sigma^2)"
NAMES = (  # noqa: SIM905
    "pi e gamma lambda lam λ np x x1 x_1 x_1_2 _x x_ x__y __ sigma sigma2 sigma2_obs σ2 log tr "
    "größe é Ж 名前 θ_new W_new a_b_c_d ab I B psi Α"
).split()


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("ppca", {}, GAUSSIAN + r" - \frac{H}{2}\log(2\pi e)"),
        (
            "factor_analysis",
            {},
            r"-\frac{1}{2}\sum_d\log(2\pi e\sigma_d^2) - \frac{H}{2}\log(2\pi e)",
        ),
        ("sparse_coding", {}, GAUSSIAN + r" - H\log(2e\gamma)"),
        ("sparse_coding", {"prior": "cauchy"}, GAUSSIAN + r" - H\log(4\pi\gamma)"),
        (
            "lds",
            {},
            r"-\frac{1}{2}\log|2\pi eV| - \frac{T-1}{2}\log|2\pi e\Sigma|"
            r" - \frac{T}{2}\log|2\pi e\Lambda|",
        ),
    ],
)
def test_table_1(model, options, expected):
    assert sl.latex(getattr(sl.models, model)(**options).limit()) == expected


def test_the_m_step_of_sparse_coding():
    updates = sl.models.sparse_coding().m_step()
    assert sl.latex(updates["W"].expr) == r"\langle yz^\top\rangle\langle zz^\top\rangle^{-1}"
    assert sl.latex(updates["sigma2"].expr) == r"\frac{\langle\|y - Wz\|^2\rangle}{D}"
    assert sl.latex(updates["gamma"].expr) == r"\frac{\langle\|z\|_1\rangle}{H}"


def test_a_ratio_of_sums_of_fractions_is_one_fraction():
    a, b = sl.param("a"), sl.param("b")
    assert text((a + 2 / D) / (b + 6 / D)) == "(2/D + a)/(6/D + b)"


def test_stacked_scripts():
    variances = sl.param("sigma2", D, "positive")
    assert sl.latex(sl.sum(variances**2 * sl.log(variances))) == r"\sum_d\sigma_d^4\log\sigma_d^2"
    assert sl.latex(sl.param("sigma2_obs")) == r"\sigma_{\mathrm{obs}}^2"
    assert sl.latex(sl.param("lam")) == r"\lambda"
    assert sl.latex(sl.param("a", D, latex=r"\alpha_0")[1] ** 2) == r"\alpha_{0,1}^2"
    assert sl.latex(2 * sl.param("a", latex="b + c") ** 2) == "2(b + c)^2"


def test_names_are_told_from_constants_indices_and_each_other():
    assert sl.latex(sp.pi * sl.param("pi")) == r"\pi\tilde{\pi}"
    assert sl.latex(sl.sum(sl.exp(sl.param("v", D) * sl.param("d")))) == r"\sum_i\exp(dv_i)"
    cube = sl.param("R", (D, H, D))
    assert sl.latex(Equation(cube, sl.exp(cube))) == r"R_{dhd'} = \exp(R_{dhd'})"
    for show in (sl.latex, text):
        terms = show(sp.Add(sp.pi, sp.E, *map(sl.param, NAMES))).split(" + ")
        assert len(set(terms)) == len(NAMES) + 2


def test_any_name_and_any_text_compiles(compile_latex):
    words = 'Q̄ θ ∂ ⟨x⟩ σ² 50% a_b #1 & {x} \\y ~ ^ < > | $ [1] é 名 "q"'
    vectors = [sl.param(name, D, "positive") for name in NAMES]
    formulas = [Equation(vector, vector**3 / vector[0]) for vector in vectors]
    long = Equation(None, sl.sum(sl.log(sum(vectors)) / sum(v**2 for v in vectors)))
    compile_latex(as_article([Paragraph(words), Table([[words], [words]]), *formulas, long]))


def test_sympy_s_own_printers_bracket_our_nodes():
    W, z = sl.param("W", (D, H)), sl.param("lam", H)
    assert str(W @ z) == "W @ lam"
    assert sp.latex(sl.sum(z) ** 2) == r"\left(\sum_h\lambda_h\right)^{2}"


def test_strings_stay_text_in_markdown():
    shown = Steps([Paragraph("$a_b$ <i>", D)])._repr_markdown_()
    assert shown == r"&#36;a\_b&#36; &lt;i&gt;$D$"


def test_euler_s_constant_is_told_from_a_parameter():
    assert sl.latex(sp.EulerGamma) == r"\gamma"
    net = sl.Network(sl.observed("y", sl.Gumbel(0, sl.param("gamma", domain="positive"))))
    assert sl.latex(net.limit()) == r"-1 - \gamma_{\mathrm{Euler}} - \log\gamma"


def test_bessel_functions():
    kappa = sl.param("kappa", domain="positive")
    ratio = kappa * sp.besseli(1, kappa) / sp.besseli(0, kappa)
    assert sl.latex(ratio) == r"\frac{\kappa I_1(\kappa)}{I_0(\kappa)}"
    assert text(ratio) == "κ I₁(κ)/I₀(κ)"
    assert "besseli" in sl.latex(sl.param("I") * sp.besseli(0, kappa))


def test_new_is_raised_where_a_name_has_subscripts():
    updates = sl.models.gmm().m_step()
    assert sl.latex(updates["mu"]).startswith(r"\mu_k^{\mathrm{new}} = ")
    assert sl.latex(updates["sigma2"]).startswith(r"(\sigma_{kd}^2)^{\mathrm{new}} = ")
    assert sl.latex(sl.models.ppca().m_step()["W"]).startswith(r"W_{\mathrm{new}} = ")


def test_one_term_of_fixed_notation_needs_no_brackets():
    assert "log p(y_n) - F = -⟨log p(z_n | y_n)⟩ - H[q]" in text(sl.models.gmm().e_step())
    limit = sl.latex(sl.models.sparse_coding().free_energy_limit())
    assert limit.startswith(GAUSSIAN + r" - H\log(2e\gamma) + \langle")
    assert sl.latex(sl.param("x") - sl.param("a", latex="b + c")) == "x - (b + c)"


def test_a_proof_names_parameters_by_their_symbols():
    gap = sl.models.ppca().gap()["y"]
    assert "gradient of Q in σ²" in text(gap) and "gradient of Q in sigma2" in gap.reason


def test_an_exported_docstring_tells_indices_apart():
    source = sl.to_source(sl.models.ppca().m_step())
    assert "covariance of z[h] and z[h']" in source
