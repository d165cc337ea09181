from concurrent.futures import ThreadPoolExecutor

import sympy as sp

from symlimits.expressions.budget import within_budget


def test_a_search_past_its_budget_gives_none_even_on_a_thread():
    x = sp.Symbol("x")

    def endless():
        return sp.integrate(sp.exp(-(x**3)) * sp.log(1 + x**7), (x, 0, sp.oo))

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(within_budget, endless, 50_000).result() is None
    assert within_budget(lambda: sp.expand((x + 1) ** 2)) == x**2 + 2 * x + 1
