"""Straight-line code, in which each value is computed once."""

import ast
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

_TOKEN = re.compile("\0(\\d+)\0(?:\1(\\w+))?")  # a line's number, and which of its names is meant
_LONGEST_INLINED = 70


class Block:
    """Collects assignments. Each is known by a token until the block is written out."""

    def __init__(self, taken: Collection[str] = ()) -> None:
        self.taken = set(taken)
        self._lines: list[tuple[str, str | None, str]] = []
        self._tokens: dict[str, str] = {}
        self._headings: dict[int, tuple[int, str]] = {}  # by line: the line it is about, and text
        self._hints: dict[int, str] = {}  # by line: its name if it needs one, or "" to inline it

    def unused_name(self, wish: str) -> str:
        wish = ascii_name(wish)
        while wish in self.taken:
            wish += "_"
        self.taken.add(wish)
        return wish

    def emit(self, code: str, name: str | None = None, comment: str = "") -> str:
        """A token for the value of `code`. With a name, it keeps a line of its own."""
        if name is None and code in self._tokens:
            return self._tokens[code]
        token = f"\0{len(self._lines)}\0"
        self._lines.append((code, name and self.unused_name(name), comment))
        self._tokens.setdefault(code, token)
        return token

    def mark(self) -> int:
        return len(self._lines)

    def name(self, code: str, name: str, comment: str = "", since: int | None = None) -> str:
        """Give `code` a line of its own. The comment goes above all that came after `since`."""
        since, token = self.mark() if since is None else since, _TOKEN.fullmatch(code)
        if token and (number := int(token[1])) >= since and self._lines[number][1] is None:
            self._lines[number] = self._lines[number][0], self.unused_name(name), ""
        else:
            number, code = self.mark(), self.emit(code, name)
        if comment:
            self._headings[since] = number, comment
        return code

    def hint(self, since: int, name: str) -> None:
        for number in range(since, self.mark()):
            self._hints.setdefault(number, name)

    def unpack(self, call: str, names: list[str]) -> list[str]:
        """Code for each result of a call, under these unused names. Using one keeps the line."""
        self._lines.append((call, ", ".join(names), ""))
        return [f"\0{self.mark() - 1}\0\1{name}" for name in names]

    def take(self, result: str, start: int) -> list[str]:
        """Write the lines from `start` on and forget them, as for an inner function."""
        lines, taken = self.write(result, start), self._lines[start:]
        self._lines[start:] = [("", None, "")] * len(taken)
        self._tokens = {c: t for c, t in self._tokens.items() if int(t.strip("\0")) < start}
        self.taken -= {name for _, name, _ in taken}
        return lines

    def write(self, result: str, start: int = 0) -> list[str]:
        """The lines that end by returning `result`. Short values used once are inlined."""
        uses = Counter(int(number) for number, _ in _TOKEN.findall(result))
        for number in reversed(range(start, len(self._lines))):
            if uses[number]:
                uses.update(int(used) for used, _ in _TOKEN.findall(self._lines[number][0]))
        texts: dict[int, str] = {}
        lines, temporaries = [], 0

        def filled(code: str) -> str:
            return _TOKEN.sub(
                lambda m: m[0] if int(m[1]) < start else m[2] or texts[int(m[1])], code
            )

        for number, (code, name, comment) in enumerate(self._lines[start:], start):
            if number in self._headings and uses[self._headings[number][0]]:
                lines += ["", f"# {self._headings[number][1]}"]
            if not uses[number]:
                continue
            text = filled(code)
            is_short = uses[number] == 1 and len(text) <= _LONGEST_INLINED
            if name is None and (is_short or self._hints.get(number) == ""):
                texts[number] = f"({text})"
                continue
            if name is None:
                temporaries += 1
                wish = self._hints.get(number, f"t{temporaries}")
                options = (f"{wish}{n if n > 1 else ''}" for n in itertools.count(1))
                name = self.unused_name(next(o for o in options if ascii_name(o) not in self.taken))
            texts[number] = name
            lines += [f"# {comment}"] * bool(comment) + [f"{name} = {text}"]
        return [*lines, f"return {filled(result)}"]


def ascii_name(name: str) -> str:
    """An ASCII identifier that resembles this one: sigma2 for σ2, and lam for lám."""

    def spelled(letter: str) -> str:
        match unicodedata.name(letter, "").split():
            case _ if letter.isascii():
                return letter
            case ["LATIN" | "GREEK" | "CYRILLIC", case, "LETTER", *words]:
                word = words[: words.index("WITH") if "WITH" in words else None][-1]
                return re.sub(r"\W", "", word.title() if case == "CAPITAL" else word.lower())
        return f"u{ord(letter):04x}"

    return re.sub(r"\W+", "_", "".join(map(spelled, name)))


def tidy(line: str) -> str:
    """The same line without its needless brackets."""
    return line if line.startswith("#") else ast.unparse(ast.parse(line))
