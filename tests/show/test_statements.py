"""What a report claims in words, and how results behave in a paper or in a notebook."""

import re

import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.printing import Picture, blocks_of, text
from tests import declarations as own
from tests.declarations import K, P, observing, positive


def test_a_shared_node_borrows_its_equation_once_for_all_points():
    assert "1/(2N) (⟨w·∂(log p)/∂w⟩ + dim(w))" in text(own.shared_slope().gap()["w"])


def test_each_point_has_its_own_number_of_rows():
    shown = text(own.random_intercept().report())
    assert "P_n = M_n/s + 1/v" in shown


def test_the_end_of_a_uniform_meets_the_data():
    shown = text(observing(sl.Uniform(0, positive("s"))).report())
    assert "That holds where 0 ≤ y_n ≤ s" in shown and "s ← max_n y_n" in shown
    assert "numerically" not in shown and "for any data," not in shown


@pytest.mark.parametrize("law", [sl.VonMises(P("a"), 2), sl.Normal(0, var=P("a") ** 2)])
def test_of_several_roots_the_update_is_the_maximum(law):
    shown = text(observing(law).report())
    assert "this one maximises Q" in shown and "has one root" not in shown


def test_an_appendix_speaks_as_its_author_and_defines_its_notation():
    c = sl.latent("c", sl.Categorical(P("w", K, "simplex")))
    boxes = observing(sl.Uniform(P("a", K)[c], P("b", K)[c]))
    for net in (boxes, own.poisson_lds(), own.gamma_poisson(), sl.models.lda()):
        shown = text(net.report())
        assert not re.search(r"a fit |the plan|No proof|not proved|where\(|Sum\(|10²⁰⁰|⟩_", shown)
    assert "A product of ∞ and 0 counts as 0" in text(boxes.report())
    assert "with the subscript Poisson is the entropy" in text(own.poisson_lds().report())
    assert "Sum(" not in str(observing(sl.Poisson(positive("r"))).limit())


def test_a_report_defines_softmax_norms_and_pseudo_entropies_only_where_it_uses_them():
    c = sl.latent("c", sl.Categorical(P("w", K, "simplex")))
    mixture = text(observing(sl.Poisson(positive("r", K)[c])).report())
    matrices = text(observing(sl.Normal(P("M", (K, K)), var=positive("s"))).report())
    assert "softmax(a) is exp(a) divided by the sum of its entries" in mixture
    assert "the pseudo-entropy is the entropy plus" in mixture and "Frobenius" not in mixture
    assert "‖a‖_F² is the squared Frobenius norm" in matrices
    assert "softmax" not in matrices and "pseudo-entropy" not in matrices


def test_the_entries_of_a_small_vector_are_written_out():
    b = P("b", 2)
    update = observing(sl.Normal(b[0] + b[1] * sl.input("x"), var=1)).m_step()["b"]
    assert text(update) == "b_new = [[1, ⟨x⟩], [⟨x⟩, ⟨x²⟩]]⁻¹[⟨y⟩, ⟨xy⟩]"


def test_a_shared_node_that_an_input_indexes_has_a_plate():
    blocks = blocks_of(own.matrix_factorisation().report())
    (picture,) = (block for block in blocks if isinstance(block, Picture))
    plates = {vertex.labels[0].name: vertex.plates for vertex in picture.vertices}
    assert (plates["u"], plates["v"]) == ((own.U,), (own.J,))


def test_two_reports_go_into_one_paper_of_two_columns(compile_latex):
    nets = {"one": own.poisson_lds(), "two": sl.models.hmm()}
    parts = [n.report().to_latex(standalone=False, prefix=p, width=229) for p, n in nets.items()]
    labels = re.findall(r"\\label\{(.*?)\}", "".join(parts))
    assert len(set(labels)) == len(labels) and "two:update-A" in labels
    assert r"\newtheorem" not in parts[0] and r"\usetikzlibrary{babel}" in parts[0]
    start = r"\documentclass[twocolumn]{article}\usepackage{amsmath,amssymb,tikz}"
    theorem = r"\newtheorem{thm}{Theorem}\begin{document}\begin{thm}Ours.\end{thm}"
    compile_latex("\n".join([start, theorem, *parts, r"\end{document}"]))
    for options in ({"prefix": "a}b"}, {"width": "wide"}, {"width": 10}):
        with pytest.raises(sl.SymlimitsError, match=next(iter(options))):
            nets["two"].report().to_latex(**options)


def test_a_notebook_gets_no_form_that_lacks_the_words():
    net = sl.models.ppca()
    for result in (net, net.check(), net.gap(), net.e_step(), net.report(), net.algorithm()):
        assert result._repr_latex_() is None and result._repr_markdown_()
    assert net.m_step()._repr_latex_().startswith("$")


def test_a_network_shows_its_distributions_and_in_a_notebook_its_graph():
    net = sl.models.hmm()
    assert "z_t ∼ Categorical(A_{z_{t-1},:}),  t = 2, …, T" in repr(net)
    assert "Latent: z. Observed: y." in repr(net) and "image/svg+xml" in net._repr_markdown_()


def test_names_are_safe_and_the_same_in_every_result():
    assert [sl.latex(P(name)) for name in ("β̂", "x̄")] == [r"\hat{\beta}", r"\bar{x}"]
    net = observing(sl.Normal(P("a", latex="<script>alert(1)</script>"), var=1))
    assert "<script" not in net.report().to_markdown() + net._repr_markdown_()
    z = sl.latent("z", sl.Categorical(P("pi", K, "simplex")))
    net = observing(sl.Normal(P("m", K)[z], var=1))
    assert all("π̃_k" in text(x) for x in (net.m_step()["pi"], net.limit(expected=True)))


def test_a_limit_can_be_differentiated_by_any_one_entry():
    net, k = sl.models.gmm(covariance="spherical"), sp.Symbol("k")
    variance = net.params["sigma2"][k]
    slope = net.limit(expected=True).diff(variance)
    assert text(slope) == "-D⟨[z = k]⟩/(2σ²_k)"
    assert slope.subs(k, 1) == net.limit(expected=True).diff(net.params["sigma2"][1])
    with pytest.raises(sl.SymlimitsError, match="index k"):
        sl.to_numpy(slope)
    with pytest.raises(sl.SymlimitsError, match="k"):
        observing(sl.Normal(0, var=variance))


def test_the_student_t_limit_tends_to_the_gaussian_one():
    net = sl.models.sparse_coding(prior="student_t")
    gaussian = sp.limit(net.limit(), net.params["nu"], sp.oo)
    wanted = -np.log(2 * np.pi * np.e) * 5 / 2 - 1.5 * np.log(0.5)
    assert sl.to_numpy(gaussian)(D=3, H=2, sigma2=0.5) == pytest.approx(wanted)
