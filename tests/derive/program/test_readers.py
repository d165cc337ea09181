"""A kind of block that is written once, as in docs/architecture.md, reaches all three readers."""

import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.derive.posterior import search
from symlimits.derive.posterior.free_form import FreeFormBlock, derive_block


class NarrowBlock(FreeFormBlock):
    """A scalar Gaussian q whose variance is held at 1/100."""

    is_optimal = False

    @classmethod
    def of(cls, *arguments):
        block = derive_block(*arguments)
        (variance,) = block.conditionals[0].arguments["var"].free_symbols
        fields = {name: getattr(block, name) for name in block.__dataclass_fields__}
        return cls(**fields | {"definitions": block.definitions | {variance: sp.Rational(1, 100)}})


def test_a_new_kind_of_block_fits_prints_and_exports(monkeypatch):
    monkeypatch.setattr(search, "derive_block", NarrowBlock.of)
    z = sl.latent("narrow", sl.Normal(0, var=1))
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("w") * z, var=0.5)))
    y, w, options = np.array([0.3, -1.2, 2.0]), 0.8, {"posterior": "structured"}

    mean = 2 * w * y / (1 + 2 * w**2)
    energy = -(mean**2 + 0.01) / 2 - (y - w * mean) ** 2 - 0.01 * w**2 - np.log(2 * np.pi**2) / 2
    free_energy = energy.mean() + np.log(2 * np.pi * np.e * 0.01) / 2
    new_w = np.sum(y * mean) / np.sum(mean**2 + 0.01)

    fit = net.fit(y, init={"w": w}, accelerate=False, max_iter=1, tol=0, **options)
    assert fit.log_likelihood is None and fit.params["w"] == pytest.approx(new_w)
    assert fit.history["free_energy"][0] == pytest.approx(free_energy)

    shown = net.e_step(**options)["narrow"]
    assert "v = 0.01" in str(shown) and shown.arguments["var"] == sp.Rational(1, 100)
    assert sl.to_numpy(shown.arguments["mean"])(y=y[0], w=w) == pytest.approx(mean[0])

    params, history = sl.to_numpy(net.algorithm(**options))({"y": y}, {"w": w}, n_iter=1)
    assert params["w"] == pytest.approx(new_w)
    np.testing.assert_allclose(history, fit.history["free_energy"])
