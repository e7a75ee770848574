import random

import numpy as np
import pytest
from support.rewrites import Case, check, mlir_accepts

from insitu.simplify.loop_fusion import fuse_affine_loops
from insitu.syntax import print_module

M = "memref<8xi32>"
APART = ", ".join(f"%{name}: {M} {{llvm.noalias}}" for name in "abc")


def copy(source, target, bounds="1 to 7"):
    return f"affine.for %i = {bounds} {{\n%v = affine.load {source} : {M}\n%w = arith.addi %v, %v : i32\naffine.store %w, {target} : {M}\n}}\n"


def loops(module):
    return sum(op.name == "affine.for" for op in module.walk())


@pytest.mark.parametrize(
    ("second", "count"),
    [
        (copy("%b[%i]", "%c[%i]"), 1),
        (copy("%b[%i - 1]", "%c[%i]"), 1),
        (copy("%b[%i + 1]", "%c[%i]"), 2),
        (copy("%b[7 - %i]", "%c[%i]"), 2),
        (copy("%b[%i]", "%a[%i + 1]"), 2),
        (copy("%b[%i]", "%c[%i]", "1 to 6"), 2),
        (copy("%c[%i]", "%c[%i]"), 2),
        (f"memref.copy %c, %b : {M} to {M}\n" + copy("%b[%i]", "%c[%i]"), 2),
    ],
)
def test_only_safe_and_related_loops_join(second, count):
    case = Case(APART, copy("%a[%i]", "%b[%i]") + second + "return")
    assert loops(check(case, fuse_affine_loops)) == count


def test_arguments_may_overlap():
    body = copy("%a[%i]", "%b[%i]") + copy("%b[%i]", "%c[%i]") + "return"
    case = Case(APART.replace(" {llvm.noalias}", ""), body)
    assert loops(check(case, fuse_affine_loops)) == 2
    assert (
        loops(check(case, lambda module: fuse_affine_loops(module, distinct_arguments=True))) == 1
    )


def test_a_linking_buffer_shrinks_to_one_element():
    body = f"%t = memref.alloc() : {M}\n{copy('%a[%i]', '%t[%i]')}{copy('%t[%i]', '%c[%i]')}memref.dealloc %t : {M}\nreturn"
    assert "memref.alloc() : memref<1xi32>" in print_module(
        check(Case(APART, body), fuse_affine_loops)
    )
    mlir_accepts([Case(APART, body)], fuse_affine_loops)


def test_random_nests():
    type, rng, joined = "memref<6x6xi32>", random.Random(0), []

    def place():
        indices = ["%i, %j"] * 6 + ["%j, %i", "%i - 1, %j", "%i, %j + 1", "%i + 1, %j - 1", "%i, 2", "5 - %i, %j"]  # fmt: skip
        return f"%{rng.choice('abc')}[{rng.choice(indices)}] : {type}"

    for _ in range(30):
        nests = [
            f"affine.for %i = 1 to 5 {{\naffine.for %j = 1 to 5 {{\n%v = affine.load {place()}\n%w = arith.addi %v, %v : i32\naffine.store %w, {place()}\n}}\n}}\n"
            for _ in range(4)
        ]
        case = Case(APART.replace(M, type), "".join(nests) + "return")
        joined.append(8 - loops(check(case, fuse_affine_loops)))
    assert np.mean(joined) > 2
