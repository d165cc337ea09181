"""Names in any alphabet, in LaTeX, in ASCII and on the command line."""

import io
from contextlib import redirect_stdout

import pytest

import symlimits as sl
from symlimits.__main__ import main
from symlimits.printing import Equation, as_article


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


def test_text_is_unicode_and_the_command_line_writes_utf_8(tmp_path):
    (model := tmp_path / "model.py").write_text("import symlimits as sl\nnet = sl.models.ppca()")
    with redirect_stdout(stream := io.TextIOWrapper(io.BytesIO(), "cp1252")):
        assert "⟨" in str(sl.models.ppca().m_step())
        assert main(["derive", str(model)]) == 0
    stream.flush()
    assert "Q̄" in stream.buffer.getvalue().decode("utf-8")
