"""Every example in the README and the manual runs, and every link leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, tmp_path, monkeypatch, capsys):
    text, names = page.read_text("utf-8"), {"__name__": "example"}
    monkeypatch.chdir(tmp_path)
    for code, output in EXAMPLE.findall(text):
        exec(compile(code, page.name, "exec"), names)
        printed = capsys.readouterr().out
        assert not output or printed == output
    for target in re.findall(r"\]\((?!http)([\w./-]*[./][\w./-]*)(?:#[\w-]*)?\)", text):
        assert (page.parent / target).exists(), target


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
