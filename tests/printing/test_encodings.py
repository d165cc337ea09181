"""Names in any alphabet, and streams that lack most of them."""

import io
import locale
from contextlib import redirect_stdout

import pytest

import symlimits as sl
from symlimits.__main__ import main
from symlimits.printing import Equation, Table, as_article
from symlimits.printing.plain import in_ascii


@pytest.mark.parametrize("name", ["größe", "łam", "масштаб", "名前"])
def test_a_name_shows_as_itself_without_commands_that_mathjax_lacks(name):
    assert sl.latex(sl.param(name)) == rf"\text{{{name}}}"
    assert sl.latex(sl.param(f"x_{name}")) == rf"x_{{\text{{{name}}}}}"


def test_a_report_spells_european_names_in_ascii(compile_latex):
    names = ["größe", "łąka", "þörf", "tiếng", "λόγος", "масштаб", "Ёжик_їжак", "_щ"]
    symbols = [*map(sl.param, names), sl.param("a", latex="ö_ж"), sl.param("b", latex="α_1")]
    source = as_article([Equation(symbol, 2**symbol) for symbol in symbols])
    assert source.isascii() and "U+" not in source
    assert r"gr\"{o}{\ss}e" in source
    compile_latex(source)


def test_formulas_stay_readable_in_ascii():
    assert in_ascii("Q̄ = -D/2 log(2πeσ²_d)") == "Q_bar = -D/2 log(2 pi e sigma^2_d)"
    assert in_ascii("⟨yzᵀ⟩⟨zzᵀ⟩⁻¹ ≤ ∑_k ‖μ‖₁ 𝒬") == "<yz^T><zz^T>^(-1) <= sum_k ||mu||_1 calQ"
    assert in_ascii("łam") == r"\u0142am"


@pytest.fixture(scope="module")
def results():
    net = sl.Network(
        sl.observed("größe", sl.Normal(sl.param("ж"), var=sl.param("s", (), "positive")))
    )
    fit = net.fit(data := [1.0, 2.0, 4.0])
    derived = [net, net.check(), net.m_step(), net.gap(), net.e_step(), net.report()]
    return [fit, net.audit(data, fit.params), *derived, sl.models.ppca().inner_energy()]


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_every_result_prints_to_a_narrow_stream(results, encoding):
    with redirect_stdout(stream := io.TextIOWrapper(io.BytesIO(), encoding)):
        print(*results, results)
        with pytest.raises(SystemExit):
            main(["--help"])
        assert str(Table([("Q̄", "1"), ("F", "2")])) == "Q_bar  1\nF      2"
    stream.seek(0)
    assert (stream.encoding, stream.errors) == (encoding, "strict")
    assert ("größe" in stream.read()) == (encoding == "cp1252")


def test_a_string_fits_the_files_of_the_system_and_a_console_keeps_its_greek(results, monkeypatch):
    monkeypatch.setattr(locale, "getpreferredencoding", lambda _: "cp1252")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
        assert "Q_bar" in str(results[0]) and "Q̄" in repr(results[0])
