"""Contractions as `linalg.generic`, with NumPy's answers."""

import itertools
from typing import NamedTuple

import numpy as np

from insitu.syntax import parse_type

from .emulated import at_length, compile_for, small_numbers

LENGTHS = (128, 256, 512, 1024, 2048)


class Contraction(NamedTuple):
    """In `operands`, axes are separated by spaces, and may be sums such as `h*2+r`."""

    operands: str
    sizes: dict[str, int]
    types: tuple[str, str] = ("f32", "f32")
    dynamic: str = ""
    fused: bool = (
        False  # Whether it starts from zero, and its result is then multiplied by its output.
    )

    @property
    def axes(self):
        return [operand.split() for operand in self.operands.split(",")]

    def type(self, position, is_declared=True):
        last = {loop: size - 1 for loop, size in self.sizes.items()}
        shape = [
            "?" if is_declared and set(axis) & set(self.dynamic) else eval(axis, last) + 1
            for axis in self.axes[position]
        ]
        return f"tensor<{'x'.join(map(str, shape))}x{self.types[position // 2]}>"

    def text(self, number):
        (narrow, wide), (a, b, c) = self.types, map(self.type, range(3))
        loops = ", ".join(self.sizes)
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(axes)})>" for axes in self.axes)
        kinds = ["parallel" if loop in self.axes[2] else "reduction" for loop in self.sizes]
        suffix, extend = ("i", "extsi") if wide[0] == "i" else ("f", "extf")
        casts = "".join(f"%{v}w = arith.{extend} %{v} : {narrow} to {wide}\n" for v in "xy")
        casts, factors = (casts, "%xw, %yw") if narrow != wide else ("", "%x, %y")
        start, total = (
            (f"%z{number}", f"%s{number}") if self.fused else (f"%c{number}", f"%r{number}")
        )
        body = f"""{total} = linalg.generic {{indexing_maps = [{maps}], iterator_types = {kinds}}}
            ins(%a{number}, %b{number} : {a}, {b}) outs({start} : {c}) {{
          ^bb0(%x: {narrow}, %y: {narrow}, %acc: {wide}):
            {casts}%p = arith.mul{suffix} {factors} : {wide}
            %sum = arith.add{suffix} %acc, %p : {wide}
            linalg.yield %sum : {wide}
        }} -> {c}""".replace("'", '"')
        if not self.fused:
            return body
        return f"""%zero{number} = arith.constant {"0" if suffix == "i" else "0.0"} : {wide}
        {start} = linalg.fill ins(%zero{number} : {wide}) outs(%c{number} : {c}) -> {c}
        {body}
        %r{number} = linalg.mul ins({total}, %c{number} : {c}, {c}) outs(%c{number} : {c}) -> {c}"""

    def expected(self, a, b, c):
        points = dict(zip(self.sizes, np.indices(self.sizes.values(), sparse=True)))
        a, b = (
            x.astype(float)[tuple(eval(axis, dict(points)) for axis in axes)]
            for x, axes in zip((a, b), self.axes)
        )
        loops = "".join(self.sizes)
        total = np.einsum(f"{loops},{loops}->{''.join(self.axes[2])}", a, b)
        return total * c.astype(float) if self.fused else total + c.astype(float)


def program_text(cases):
    numbered = list(enumerate(cases))
    inputs = [f"%{v}{n}: {case.type(i)}" for n, case in numbered for i, v in enumerate("abc")]
    types = ", ".join(case.type(2) for case in cases)
    body = "\n".join(case.text(n) for n, case in numbered)
    return f"""func.func @main({", ".join(inputs)}) -> ({types}) {{
      {body}
      return {", ".join(f"%r{n}" for n, _ in numbered)} : {types}
    }}"""


def check(cases, lengths, target="sme", **options):
    """Returns the program, after running it at each length."""
    program = compile_for(target, program_text(cases), **options)
    inputs = [
        [small_numbers(parse_type(case.type(i, is_declared=False)), i) for i in range(3)]
        for case in cases
    ]
    wanted = [case.expected(*arrays) for case, arrays in zip(cases, inputs)]
    for bits in lengths:
        results = at_length(program, bits)(*itertools.chain(*inputs))
        for case, got, want in zip(cases, results, wanted, strict=True):
            np.testing.assert_array_equal(got.astype(float), want, f"{case} at {bits} bits")
    return program


RAGGED = {"m": 37, "n": 21, "k": 11}
IMAGE = {"b": 2, "h": 2, "w": 9, "f": 6, "r": 2, "s": 3, "c": 5}
FORMS = [
    Contraction("m k, k n, m n", RAGGED),
    Contraction("m k, n k, m n", RAGGED, dynamic="mnk"),
    Contraction("k m, k n, m n", RAGGED, dynamic="k", fused=True),
    Contraction("b m k, b n k, b n m", {"b": 2, **RAGGED}, fused=True),
    Contraction("b h+r w+s c, r s c f, b h w f", IMAGE, fused=True),
    Contraction("b c h*2+r w*2+s, f c r s, b f h w", IMAGE),
    Contraction("m j k, n j k, m n", {"m": 9, "n": 6, "j": 1, "k": 5}),
    Contraction("b c h+r w+s, f c r s, b f h w", IMAGE, dynamic="bc"),
    Contraction("m k, k n, m n", {"m": 16, "n": 32, "k": 16}, fused=True),
    Contraction("m k, n k, m n", {"m": 133, "n": 260, "k": 5}),
    Contraction("m k, k n, m n", {"m": 131, "n": 133, "k": 131}, dynamic="mnk"),
    Contraction("m k, k n, m n", {"m": 5, "n": 6, "k": 1027}),
    Contraction("m j k, j n k, m n", {"m": 5, "n": 6, "j": 3, "k": 7}, dynamic="j"),
]
