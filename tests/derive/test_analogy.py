"""What is derived by analogy is what would have been derived afresh."""

import sympy as sp

import symlimits as sl
from symlimits.derive import analogy
from symlimits.derive.m_step import updates

D, H = sl.dims("D H")


def layer(names, domain="real"):
    z, W, mu, s, y = names.split()
    latent = sl.latent(z, sl.Normal(0, var=1), shape=H)
    mean = sl.param(W, (D, H), domain) @ latent + sl.param(mu, D)
    return sl.Network(sl.observed(y, sl.Normal(mean, var=sl.param(s, D, "positive"))))


def derived(net):
    found = [(u.expr, u.gradient) for u in net.m_step().values()]
    return found, net.gap().total.expr, net.gap().total._proof


def test_other_names_give_the_same_expressions_and_no_new_search(monkeypatch):
    derived(layer("z1 W1 mu1 s1 y1"))
    with monkeypatch.context() as patch:
        patch.setattr(updates, "is_maximiser", None)
        renamed = derived(net := layer("z2 W2 mu2 s2 y2"))
    analogy._memory.cache_clear(), updates.update.cache_clear()
    sl.derive.factor_gap.cache_clear()
    assert renamed == derived(sl.Network(net.nodes["y2"]))
    assert not any(v.name.endswith("1") for v in sp.Tuple(*renamed[0][0]).free_symbols)


def test_another_domain_or_a_tie_is_no_analogy():
    assert layer("z W mu s y").m_step()["W"].closed_form
    assert not layer("z W mu s y", "positive").m_step()["W"].closed_form
    a, b = sl.param("a", domain="positive"), sl.param("b", domain="positive")
    apart, tied = (sl.Network(sl.observed("y", sl.Gamma(a, rate=r))) for r in (b, a))
    assert apart.gap().total._proof is not None and tied.gap().total._proof is None
