"""The declarations in the manual's gallery, so that the benchmarks time those very models."""

import re
from pathlib import Path
from typing import Any

_PAGE = (Path(__file__).parent.parent / "docs" / "gallery.md").read_text("utf-8")
_OPENING, *_EXAMPLES = re.findall(r"```python\n(.*?)```", _PAGE, re.DOTALL)

DECLARATIONS = {
    re.findall(r"(\w+) = sl\.Network", code)[0]: _OPENING + code.partition("print(")[0]
    for code in _EXAMPLES
}


def network(name: str) -> Any:
    exec(DECLARATIONS[name], names := {})
    return names[name]
