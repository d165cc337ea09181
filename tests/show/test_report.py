import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.__main__ import main
from symlimits.printing import Equation, Picture, as_article, blocks_of, text
from symlimits.printing.document import prepared
from symlimits.printing.lines import broken
from symlimits.show.report.scales import free_scale

NOISY = [sl.models.ppca, sl.models.factor_analysis, sl.models.binary_sparse_coding, sl.models.mca]
MODELS = [
    *((model, {}) for model in [*NOISY, sl.models.hmm, sl.models.sigmoid_belief_net]),
    *((sl.models.sparse_coding, {"prior": p}) for p in ("laplace", "cauchy", "student_t")),
    *((sl.models.gmm, {"covariance": c}) for c in ("diag", "spherical", "full", "tied")),
    *((sl.models.lds, {"noise": noise}) for noise in ("gaussian", "laplace")),
]
DECLARATION = """import symlimits as sl
z = sl.latent("z", sl.Normal(0, var=1))
net = sl.Network(sl.observed("y", sl.Normal(z, var=sl.param("sigma2", domain="positive"))))
"""


def made_up():
    D, H, K = sl.dims("D H K")
    x = sl.input("dose_in_mg", H)
    c = sl.latent("größe", sl.Categorical(sl.param("pi", K, "simplex")))
    scale = sl.param("sigma2_latent", (K, H), "positive")
    z = sl.latent("z", sl.Normal(sl.param("mu", (K, H))[c] + x, var=scale[c]))
    mean = sl.param("loading_matrix", (D, H)) @ z + sl.param("dose_effect", (D, H)) @ x
    y = sl.observed("y", sl.Normal(mean + sl.param("e", D), var=sl.param("lambda", D, "positive")))
    count = sl.observed("n_events", sl.Poisson(sl.param("rate", K, "positive")[c]))
    return sl.Network(y, count)


def test_the_report_of_every_model_compiles_inside_the_margins(own, compile_latex):
    reports = (model(**options).report() for model, options in MODELS)
    compile_latex(as_article(*map(blocks_of, [own, *reports])))


@pytest.fixture(scope="module")
def own():
    return made_up().report()


def test_the_sections_go_into_another_paper_under_lualatex(own, compile_latex):
    sections = own.to_latex(standalone=False)
    assert r"\documentclass" not in sections and r"\begin{document}" not in sections
    start = r"\documentclass{article}\usepackage{amsmath,amssymb,tikz}\begin{document}"
    compile_latex(f"{start}\n{sections}\\end{{document}}", "lualatex")


def test_the_source_is_ordinary_and_every_reference_has_its_label(own):
    source = own.to_latex()
    assert source.isascii() and not re.search(r"\\penalty|\\pdfliteral|\\resizebox", source)
    labels = re.findall(r"\\label\{(.*?)\}", source)
    assert len(set(labels)) == len(labels)
    assert set(re.findall(r"\\eqref\{(.*?)\}", source)) <= set(labels)
    for body in re.findall(r"\\begin\{(?:equation|align)\}(.*?)\\end\{", source, re.DOTALL):
        assert all(r"\label" in row or r"\notag" in row for row in body.split("\\\\\n"))


def test_a_broken_formula_loses_nothing():
    def plain(latex):
        return re.sub(r"\\(?:left|right|[Bb]igg?[lr]|times|cdot|,)| ", "", latex)

    equation = Equation(None, made_up().inner_energy())
    node = equation.laid_out(prepared([equation])[1]).right
    for room in (150, 300):
        lines = broken(node, room)
        assert len(lines) > 1 and plain("".join(lines)) == plain(sl.latex(equation))
        assert all(line.count(r"\left") == line.count(r"\right") for line in lines)


def test_the_model_is_in_ordinary_notation():
    shown = text(sl.models.hmm().report())
    assert "z_nt ∼ Categorical(A_{z_{n,t-1},:}),  t = 2, …, T_n" in shown
    assert "y_ntd ∼ 𝒩(μ_{z_nt,d}, σ²_{z_nt,d}),  d = 1, …, D,  t = 1, …, T_n" in shown
    w = sl.param("w", 2)
    counted = text(sl.Network(sl.observed("y", sl.Normal(w[0] * w, var=1))).report())
    assert "i = 0, …, 1" in counted


def test_the_m_step_is_the_one_that_runs():
    shown = text(sl.models.ppca().report())
    assert re.findall(r"M-step: set (\S+)", shown) == ["W", "μ", "σ²"]
    assert "W ← C̄_{y,z} C̄⁻¹_z" in shown and "new" not in shown.replace("the new values", "")
    assert "σ² ← 1/D (1/N ∑_n ‖y_n - Wm_n - μ‖² + tr(WSWᵀ))" in shown


def test_the_proof_names_its_multipliers():
    shown = text(sl.models.hmm().report())
    assert "∑_k λ_k = 1 has the Lagrange multiplier η_λ" in shown
    assert "∂Q/∂A_kk' = η_{A,k}" in shown


def test_a_logistic_prior_does_not_reach_the_limit_of_the_free_energy():
    D, H = sl.dims("D H")
    z = sl.latent("z", sl.Logistic(0, 1), shape=H)
    y = sl.Normal(sl.param("W", (D, H)) @ z, var=sl.param("s", (), "positive"))
    net = sl.Network(sl.observed("y", y))
    assert "so F does not in general reach it" in text(net.report())


def test_a_poisson_mixture_has_the_theorem_of_its_pseudo_entropy():
    K = sl.dims("K")
    z = sl.latent("z", sl.Categorical(sl.param("w", K, "simplex")))
    shown = text(sl.Network(sl.observed("y", sl.Poisson(sl.param("r", K, "positive")[z]))).report())
    assert "Q = Q^* as given in" in shown and "Q = Q̄ as given in" not in shown


def test_a_free_scale_moves_the_limit_and_not_the_likelihood():
    net, rng, c = sl.models.lds(), np.random.default_rng(0), 1.7
    scale, sizes = free_scale(net._graph, list(net.params.values())), {"T": 4, "D": 3, "H": 2}
    values = {
        name: np.eye(sizes[p.shape[0].name])
        if p.domain == "spd"
        else rng.normal(size=[sizes[n.name] for n in p.shape])
        for name, p in net.params.items()
    }
    moved = {
        name: v * c ** float(scale.powers.get(net.params[name], 0)) for name, v in values.items()
    }
    before, after = (net.audit(np.ones((2, 4, 3)), v) for v in (values, moved))
    assert after.log_likelihood == pytest.approx(before.log_likelihood)
    assert before.Q_bar - after.Q_bar == pytest.approx(float(scale.entries.subs(sizes)) * np.log(c))


def test_no_scale_is_free_if_a_prior_or_a_fixed_parameter_sets_it():
    sparse = sl.models.sparse_coding()
    assert free_scale(sparse._graph, list(sparse.params.values())) is not None
    assert free_scale(sparse._graph, [sparse.params["W"], sparse.params["sigma2"]]) is None
    assert "not identified" not in text(sl.models.ppca().report())


def test_a_plate_holds_its_own_nodes_and_no_other():
    picture = next(
        block for block in blocks_of(sl.models.lda().report()) if isinstance(block, Picture)
    )
    placed = picture._placed(picture._labels(prepared([picture])[1]))
    held = {
        text(sizes[-1]): {
            picture.vertices[n].labels[0].name
            for n, box in placed.boxes.items()
            if 0 < box.centre.real - left < width and 0 < box.centre.imag - top < height
        }
        for sizes, (left, top, width, height) in placed.plates.items()
    }
    assert held == {"K": {"topics"}, "M_n": {"z", "w"}, "N": {"theta", "z", "w"}}


def test_markdown_holds_the_picture_and_the_limit():
    net = sl.models.ppca()
    markdown = net.report().to_markdown()
    picture = ElementTree.fromstring(base64.b64decode(re.search('base64,(.*?)"', markdown)[1]))
    labels = {"".join(part.itertext()) for part in picture if part.tag.endswith("text")}
    assert {"yn", "zn"} < labels
    assert sl.latex(net.limit()) in markdown


def test_a_dependent_entropy_is_explained():
    assert "There is no limit in the parameters alone" in repr(sl.models.gmm().report())


def test_the_demonstration(capsys):
    assert main([]) == 0
    assert "-D/2 log(2πeσ²) - H log(2eγ)" in capsys.readouterr().out


def test_derive_prints_and_writes(tmp_path, capsys, compile_latex):
    (file := tmp_path / "model.py").write_text(DECLARATION + "other = sl.models.ppca()\n")
    assert main(["derive", str(file)]) == 0
    assert "Network other" in capsys.readouterr().out
    for name in ("out.md", "out.tex"):
        assert main(["derive", str(file), "-o", str(tmp_path / name)]) == 0
    assert "# Network net" in (tmp_path / "out.md").read_text(encoding="utf-8")
    compile_latex((tmp_path / "out.tex").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        (None, "a.md", "There is no file"),
        ("x = 1", "a.md", "has no network"),
        ("x = 1\ny = w", "a.md", "line 2: NameError"),
        ("x = (", "a.md", "SyntaxError"),
        (DECLARATION, "a.pdf", "must end in .tex or .md"),
        (DECLARATION, "missing/a.md", "Cannot write"),
    ],
)
def test_derive_explains_errors(source, output, message, tmp_path, capsys):
    if source is not None:
        (tmp_path / "model.py").write_text(source)
    assert main(["derive", str(tmp_path / "model.py"), "-o", str(tmp_path / output)]) == 1
    assert message in capsys.readouterr().err


def test_a_guessed_entropy_stays_marked(compile_latex):
    cosine = sl.family(
        "RaisedCosine",
        lambda x, m: sp.log((1 + sp.cos(x - m)) / (2 * sp.pi)),
        support=lambda m: (m - sp.pi, m + sp.pi),
    )
    report = sl.Network(sl.observed("y", cosine(0))).report()
    assert all("guessed" in shown for shown in (repr(report), report.to_markdown()))
    assert r"\text{guessed}" in report.to_latex()
    compile_latex(report.to_latex())


def test_the_digamma_function_keeps_its_letter():
    source = sl.models.lda().report().to_latex()
    assert r"\psi(" in source and source.count("digamma") == 1
