"""Narrow factors are packed into words, and integer sums are requantized as they leave ZA."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.contractions import IMAGE, RAGGED, Contraction
from support.emulated import compile_for, require_recent_qemu

from insitu.syntax import parse_type

REQUANTIZE = """%wide = arith.extsi %s : i32 to i64
  %factor = arith.constant 1518500250 : i64
  %shift = arith.constant 39 : i64
  %scaled = arith.muli %wide, %factor : i64
  %shifted = arith.shrsi %scaled, %shift : i64
  %high = arith.trunci %shifted : i64 to i32
  %least = arith.constant -128 : i32
  %most = arith.constant 127 : i32
  %above = arith.maxsi %high, %least : i32
  %within = arith.minsi %above, %most : i32
  %byte = arith.trunci %within : i32 to i8
  linalg.yield %byte : i8"""


class Case(NamedTuple):
    form: Contraction
    factors: str  # NumPy's names, as "u1 i2".
    total: str = "i32"
    constant: int | None = None  # Which factor is one.
    requantizes: bool = False

    @property
    def dtypes(self):
        return [np.dtype(name) for name in self.factors.split()]

    def arrays(self):
        """Every value of each integer type, and whole floats."""
        rng = np.random.default_rng(0)
        for position, dtype in enumerate(self.dtypes):
            shape = parse_type(self.form.type(position, is_declared=False)).shape
            least, most = (
                (-9, 9) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            )
            yield rng.integers(least, most, shape, endpoint=True).astype(dtype)

    def expected(self):
        sums = self.form._replace(fused=False).expected(*self.arrays(), np.zeros(()))
        sums = sums.astype(np.int64).astype(f"{self.total[0]}{int(self.total[1:]) // 8}")
        scaled = (sums.astype(np.int64) * 1518500250 >> 39).clip(-128, 127).astype(np.int8)
        return scaled if self.requantizes else sums

    def program(self):
        form, kind = self.form, self.total[0]
        names = [f"{kind}{8 * dtype.itemsize}" for dtype in self.dtypes]
        a, b = (form._replace(types=(name, "")).type(i) for i, name in enumerate(names))
        c, bytes = (form._replace(types=("", name)).type(2) for name in (self.total, "i8"))
        left, right = ({"f": "extf", "i": "extsi", "u": "extui"}[t.kind] for t in self.dtypes)
        loops = ", ".join(form.sizes)
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(axes)})>" for axes in form.axes)
        kinds = ["parallel" if loop in form.axes[2] else "reduction" for loop in form.sizes]
        parameters, lines = [f"%a: {a}", f"%b: {b}"], []
        if self.constant is not None:
            name, type = parameters.pop(self.constant).split(": ")
            data = list(self.arrays())[self.constant].tobytes().hex()
            lines = [f'{name} = arith.constant dense<"0x{data}"> : {type}']
        lines.append(f"""%zero = arith.constant {"0.0" if kind == "f" else 0} : {self.total}
          %blank = tensor.empty() : {c}
          %zeros = linalg.fill ins(%zero : {self.total}) outs(%blank : {c}) -> {c}
          %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = {kinds}}}
              ins(%a, %b : {a}, {b}) outs(%zeros : {c}) {{
            ^bb0(%x: {names[0]}, %y: {names[1]}, %acc: {self.total}):
              %xw = arith.{left} %x : {names[0]} to {self.total}
              %yw = arith.{right} %y : {names[1]} to {self.total}
              %p = arith.mul{kind} %xw, %yw : {self.total}
              %sum = arith.add{kind} %acc, %p : {self.total}
              linalg.yield %sum : {self.total}
          }} -> {c}""")
        if self.requantizes:
            lines.append(f"""%e = tensor.empty() : {bytes}
              %q = linalg.map ins(%r : {c}) outs(%e : {bytes}) (%s: i32, %old: i8) {{ {REQUANTIZE} }}""")
        result, type = ("%q", bytes) if self.requantizes else ("%r", c)
        body = "\n".join(lines).replace("'", '"')
        return f"func.func @main({', '.join(parameters)}) -> {type} {{{body}\nreturn {result} : {type}}}"

    def check(self, target, lengths):
        require_recent_qemu()
        program = compile_for(target, self.program(), check=True, threads=1)
        arrays = [x.view(x.dtype.str.replace("u", "i")) for x in self.arrays()]
        arguments = [x for position, x in enumerate(arrays) if position != self.constant]
        for bits in lengths:
            np.testing.assert_array_equal(program.emulated(bits)(*arguments)[0], self.expected())
        return program


PLAIN, LINEAR = (Contraction(f"m k, {axes}, m n", RAGGED) for axes in ("k n", "n k"))
CHANNELS_LAST = Contraction("b h*2+r w*2+s c, f r s c, b h w f", IMAGE)
CHANNELS_FIRST = Contraction("b c h*2+r w*2+s, f c r s, b f h w", IMAGE)
SCORES = Contraction("b m h k, b n h k, b h m n", {"b": 2, "h": 3, **RAGGED})
CASES = [
    (Case(PLAIN._replace(dynamic="k"), "i1 u1"), "sme", "sumopa"),
    (Case(LINEAR, "u1 i1", constant=1, requantizes=True), "sme+sme2", "usmopa"),
    (Case(CHANNELS_LAST, "i2 i1", "i64", constant=1), "sme", "smopa"),
    (Case(CHANNELS_FIRST, "u1 u1", constant=1, requantizes=True), "sme+sme2", "umopa"),
    (Case(SCORES, "u1 i2"), "sme+sme2", "smopa"),
    (Case(LINEAR, "f2 f2", "f32", constant=1), "sme+sme2", "fmopa"),
]


@pytest.mark.parametrize(
    ("case", "target", "instruction"), CASES, ids=lambda v: getattr(v, "factors", "")
)
def test_products_of_words(case, target, instruction):
    assembly = case.check(target, [128, 512]).assembly
    blocks = [block for block in re.split(r"(?m)^\S+:.*$", assembly) if "mopa\t" in block]
    assert blocks and all(f"\t{instruction}\t" in block for block in blocks)
    loop = max(blocks, key=lambda block: block.count("mopa\t"))
    assert "\tzip1\t" not in loop[loop.index("mopa\t") : loop.rindex("mopa\t")]


@pytest.mark.parametrize(
    ("form", "packed"),
    [
        (LINEAR._replace(sizes={"m": 96, "n": 160, "k": 64}), 96 * 64),
        # The three windows along a row share its one copy.
        (Contraction("b h+r w+s c, f r s c, b h w f", IMAGE | {"w": 38, "c": 16}), 2 * 40 * 16),
    ],
)
def test_only_the_left_operand_is_stored(form, packed):
    program = Case(form, "i1 i1", constant=1, requantizes=True).check("sme+sme2", [2048])
    assert program.arena_bytes == packed
    assert re.search(r"ld1w\t\{ z\d+\.s, z\d+\.s.* \}, pn", program.assembly)


def test_explicit_pairs_of_bf16_keep_subnormals():
    text = """func.func @main(%a: memref<?xbf16>, %b: memref<?xbf16>, %c: memref<?x?xf32>) {
      %i = arith.constant 0 : index
      %x = vector.load %a[%i] : memref<?xbf16>, vector<[8]xbf16>
      %y = vector.load %b[%i] : memref<?xbf16>, vector<[8]xbf16>
      %r = arm_sme.fmopa_2way %x, %y : vector<[8]xbf16>, vector<[8]xbf16> into vector<[4]x[4]xf32>
      vector.store %r, %c[%i, %i] : memref<?x?xf32>, vector<[4]x[4]xf32>
      return
    }"""
    a, b = (np.full(8, 2.0**scale).astype(bfloat16) for scale in (-130, 40))
    compile_for("sme", text).emulated(128)(a, b, c := np.zeros((4, 4), np.float32))
    assert (c == 2.0**-89).all()
