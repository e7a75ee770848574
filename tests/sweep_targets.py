"""The long checks of the emulated targets: `python tests/sweep_targets.py KIND [TARGET...]`.

KIND is `ops`, `matmuls` or `programs`. The tests run a sample of each.
"""

import itertools
import sys

from support import scalable_cases
from support.emulated import (
    MATMUL_TYPES,
    at_length,
    check_cases,
    check_matmul,
    check_random_op,
    compile_for,
    matmul_text,
)

from insitu import InsituError
from insitu.targets import named

ELEMENTS = ("f32", "f64", "f16", "bf16", "f8E5M2", "i1", "i8", "i16", "i32", "i64")
SIZES = ("[4]", "[1]", "[3]", "[2]", "[16]", "4", "19")
FAMILIES = ("moves", "memory", "reductions", "elementwise", "rarities")


def count_failures(cases, target):
    """Cases run as one program. One that fails is halved until the fault is named."""
    is_strict = "f8" in cases[0][0]  # Such sums round at once, so their order shows.
    try:
        check_cases(
            cases, target, [512 if named(target).is_scalable else 128], 2e-2, strict_fp=is_strict
        )
    except (InsituError, AssertionError) as error:
        if len(cases) == 1:
            print(f"FAILED on {target}: {cases[0]}\n    {str(error).strip()[:300]}", flush=True)
            return 1
        half = len(cases) // 2
        return count_failures(cases[:half], target) + count_failures(cases[half:], target)
    return 0


def sweep_ops(target):
    failures = sum(count_failures(scalable_cases.masks(size), target) for size in SIZES[:5])
    for size, element, family in itertools.product(SIZES, ELEMENTS, FAMILIES):
        cases = getattr(scalable_cases, family)(size, element)
        # A size without brackets gives the same cases on fixed vectors.
        cases = [case for case in cases if "[" in size or "scal" not in case[1]]
        failures += count_failures(cases, target)
    return failures


def lengths_of(target):
    longest = (1024 if target.startswith("rvv") else 2048) if named(target).is_scalable else 128
    return [bits for bits in (128, 256, 512, 1024, 2048) if bits <= longest]


def attempt(name, check, *arguments):
    try:
        check(*arguments)
    except (InsituError, AssertionError) as error:
        print(f"FAILED {name}: {str(error).strip()[:300]}", flush=True)
        return 1
    return 0


def sweep_matmuls(target):
    ragged, failures = [(67, 41, 9), (5, 131, 33), (1, 1, 1)], 0
    for types, transposed in itertools.product(MATMUL_TYPES, (False, True)):
        for shape in [*ragged[:2], None]:
            program = compile_for(target, matmul_text(shape or [None] * 3, *types, transposed))
            for bits in lengths_of(target):
                machine = at_length(program, bits)
                for sizes in [shape] if shape else [*ragged, (3, 0, 2), (2, 3, 0)]:
                    name = f"{target} at {bits} bits, {types}, {transposed = }"
                    failures += attempt(name, check_matmul, machine, sizes, transposed)
    return failures


def sweep_programs(target):
    lengths = itertools.cycle(lengths_of(target))
    return sum(
        attempt(f"{target} at {bits} bits, seed {seed}", check_random_op, target, bits, seed)
        for seed, bits in zip(range(200), lengths)
    )


if __name__ == "__main__":
    sweep = {"ops": sweep_ops, "matmuls": sweep_matmuls, "programs": sweep_programs}[sys.argv[1]]
    total = sum(map(sweep, sys.argv[2:] or ("neon", "sve", "sme", "rvv")))
    print(f"{total} failures")
    sys.exit(total > 0)
