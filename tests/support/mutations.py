"""Small random edits of a text. Most keep its grammar, so that they get past the parser."""

import re
from collections import defaultdict

_PIECES = {
    "value": r"%[\w$.-]+(?:#\d+)?",
    "label": r"\^\w+",
    "symbol": r"@[\w$.]+",
    "alias": r"[#!][\w.]+",
    "string": r'"[^"\n]*"',
    "element": r"(?:(?<=[\d?*\]]x)|\b)(?:[su]?i\d+|b?f\d+|index)\b",
    "container": r"\b(?:tensor|memref|vector)(?=<)",
    "op": r"\b[a-z_]+\.[a-z_][\w.]*",
    "variable": r"\b[ds]\d\b",
    "word": r"(?<![\d?*\]])\b[A-Za-z_]\w*",
    "number": r"-?\d+(?:\.\d*(?:e[-+]?\d+)?)?|\?",
    "mark": r"->|\S",
}
_PIECE = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PIECES.items()))
_GROUP = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|<(?:->|[^<>])*>|\{[^{}]*\}")
_TYPE = re.compile(r"\b(?:tensor|memref|vector)<(?:[^<>]|<[^<>]*>)*>|(?<=: )(?:[if]\d+|index)\b")
_ENTRY = re.compile(r",\s*[^,()\[\]{}\n]+|(?<=[(\[{])[^,()\[\]{}\n]+,?|(?<=[<x])[\d?]+x")
_COUNT = re.compile(r"(?<=[<x\[ ])\d+(?=[x,>\] ])")
_ODD = {
    "number": "0 0 1 1 2 3 5 7 -1 -1 -2 ? ? 64 0.5 -0.0 1.0e999 0x7F [4] *",
    "element": "i1 i0 i3 i8 ui8 si32 i64 i128 f16 bf16 f32 f64 f80 f8E4M3FN index complex<f32> none",
    "container": "tensor memref vector",
    "variable": "d0 d1 d2 d7 s0 0 1 -d0 (d0+d1) (d0*2) (d0*d1) (d0-1)",
    "string": '"" "\\00" "é" "parallel" "reduction" "a\\"b" "0xFF"',
    "word": 'true false unit [] {} 1 "" f32 array<i64> dense<0>',
}
_CHARACTERS = "\0\t\n\r \"'\\,;|=-+.:<>()[]{}%#^@!?*x0e9é²٣\u2028\ufeff\udcff"


class Mutator:
    def __init__(self, rng, text, other):
        """`other` lends its pieces."""
        self.rng, self.text, self.other = rng, text, other

    def _pick(self, pattern, text=None):
        found = list(pattern.finditer(self.text if text is None else text))
        return self.rng.choice(found) if found else re.match("", "")

    def _put(self, match, new):
        return self.text[: match.start()] + new + self.text[match.end() :]

    def _alternative(self):
        """A piece, and another of its kind. Each kind is as likely, however rare."""
        kinds = defaultdict(list)
        for match in _PIECE.finditer(self.text or " ;"):
            kinds[match.lastgroup].append(match)
        kind = self.rng.choice([*kinds, *(kinds.keys() & {"number"})] or ["none"])
        old = self.rng.choice(kinds[kind] or [re.match("", "")])
        if kind in _ODD and self.rng.random() < 0.6:
            return old, self.rng.choice(_ODD[kind].split())
        lent = _PIECE.finditer(self.other) if self.rng.random() < 0.3 else kinds[kind]
        return old, self.rng.choice([m[0] for m in lent if m.lastgroup == kind] or [""])

    def piece(self):
        return self._put(*self._alternative())

    def piece_everywhere(self):
        old, new = self._alternative()
        return _PIECE.sub(lambda match: new if match[0] == old[0] else match[0], self.text)

    def type(self):
        lender = self.rng.choice([self.text, self.other])
        return self._put(self._pick(_TYPE), self._pick(_TYPE, lender)[0])

    def type_everywhere(self):
        old = self._pick(_TYPE)[0]
        varied = Mutator(self.rng, old, self.other)
        new = self.rng.choice([varied.piece, varied.piece, varied.entry, varied.type])()
        return _TYPE.sub(lambda match: new if match[0] == old else match[0], self.text)

    def group(self):
        old = self._pick(_GROUP)
        like = [g for g in _GROUP.findall(self.text + self.other) if g[0] == old[0][:1]]
        return self._put(old, self.rng.choice(["", old[0][:1] + old[0][-1:], *like[-6:]]))

    def entry(self):
        old = self._pick(_ENTRY)
        return self._put(old, old[0] * self.rng.choice([0, 0, 2]))

    def line(self):
        lines = self.text.split("\n")
        at, to = (self.rng.randrange(len(lines)) for _ in range(2))
        moved = self.rng.choice([lines[at], self.rng.choice(self.other.split("\n"))])
        if self.rng.random() < 0.7:
            del lines[at]
        if self.rng.random() < 0.6:
            lines.insert(to, moved)
        return "\n".join(lines)

    def characters(self):
        start = self.rng.randint(0, len(self.text))
        end = start + self.rng.choice([0, 0, 1, 1, 3, len(self.text)])
        new = self.rng.choice(_CHARACTERS) * self.rng.choice([0, 1, 1, 1, 1, 2, 5000])
        return self.text[:start] + new + self.text[end:]


_EDITS = {
    Mutator.piece: 8,
    Mutator.piece_everywhere: 4,
    Mutator.type: 2,
    Mutator.type_everywhere: 4,
    Mutator.group: 3,
    Mutator.entry: 4,
    Mutator.line: 2,
    Mutator.characters: 2,
}


def mutate(rng, text, other, numbers=()):
    """Often, one of the `numbers` takes the place of one in the text, once or everywhere."""
    if numbers and rng.random() < 0.4 and _COUNT.search(text):
        old, new = rng.choice(list(_COUNT.finditer(text))), str(rng.choice(numbers))
        is_everywhere = rng.random() < 0.5
        return _COUNT.sub(
            lambda m: (
                new if m[0] == old[0] and (is_everywhere or m.start() == old.start()) else m[0]
            ),
            text,
        )
    for edit in rng.choices(list(_EDITS), _EDITS.values(), k=rng.choice([1, 1, 1, 2, 3])):
        text = edit(Mutator(rng, text, other))
    return text
