import base64
import re
from xml.etree import ElementTree

import pytest
import sympy as sp

import symlimits as sl
from symlimits.__main__ import main
from symlimits.printing import as_article, blocks_of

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


def test_the_report_of_every_model_compiles_inside_the_margins(compile_latex):
    compile_latex(as_article(*(blocks_of(model(**options).report()) for model, options in MODELS)))


def test_a_made_up_network_compiles_inside_the_margins(compile_latex):
    compile_latex(made_up().report().to_latex())


def test_markdown_holds_the_picture_and_the_limit():
    net = sl.models.ppca()
    markdown = net.report().to_markdown()
    picture = ElementTree.fromstring(base64.b64decode(re.search('base64,(.*?)"', markdown)[1]))
    labels = {"".join(part.itertext()) for part in picture if part.tag.endswith("text")}
    assert {"y", "z"} < labels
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
