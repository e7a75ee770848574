"""Contractions that become dot instructions, at the ends of their factors' ranges."""

import numpy as np
import pytest
from support.emulated import at_length, compile_for, program_of

import insitu
from insitu import interpret
from insitu.syntax import parse_module

# How a factor is made from a number of that type.
FACTORS = {
    "s8": ("i8", "{r} = arith.extsi {x} : {narrow} to {wide}"),
    "u8": ("i8", "{r} = arith.extui {x} : {narrow} to {wide}"),
    "s16": ("i16", "{r} = arith.extsi {x} : {narrow} to {wide}"),
    **{
        name: (
            "i8",
            f"{{r}}c = arith.constant dense<{amount}> : {{narrow}}\n"
            f"{{r}}n = arith.{op} {{x}}, {{r}}c : {{narrow}}\n"
            "{r} = arith.extsi {r}n : {narrow} to {wide}",
        )
        for name, op, amount in (("s7", "shrsi", 1), ("u4", "andi", 15), ("u7", "shrui", 1))
    },
}


def case(left, right, equation="mk,nk->mn", total="i32", **sizes):
    sizes = {"m": 3, "n": 12, "k": 8} | sizes
    axes = equation.replace("->", ",").split(",")
    loops = sorted(set("".join(axes)))
    shapes = ["x".join(str(sizes[i]) for i in each) for each in axes]
    lines, types = [], []
    for kind, shape, name in zip((left, right), shapes, "ab"):
        element, text = FACTORS[kind]
        types.append(f"<{shape}x{element}>")
        lines.append(
            text.format(r=f"%w{name}", x=f"%{name}", narrow=types[-1], wide=f"<{shape}xi32>")
        )
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in axes)
    kinds = ", ".join('"parallel"' if i in axes[2] else '"reduction"' for i in loops)
    result = f"<{shapes[2]}x{total}>"
    lines.append(
        f"%r = vector.contract {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
        f"%wa, %wb, %c : <{shapes[0]}xi32>, <{shapes[1]}xi32> into {result}"
    )
    return "; ".join([*types, result]), "\n".join(lines), result


CASES = [
    case("s8", "s8"),
    case("u8", "s8", "mk,kn->mn", k=7, n=5),
    case("s8", "u8", m=2, n=4),
    case("u8", "u8", m=4),
    case("u8", "s7"),
    case("u7", "s8", "nk,nk->n"),
    case("s8", "u4", "mjk,jnk->mn", j=5, k=8, n=8, m=1),
    case("s16", "s16", k=3),
    case("s16", "s8", total="i64"),
    case("s16", "s16", total="i64", k=4, n=4),
]
SCALABLE = [
    case("s8", "s8", n="[8]"),
    case("u8", "s8", "mk,kn->mn", n="[4]", k=7),
    case("s16", "s16", total="i64", n="[2]", k=4),
]


def extremes(type, rng, share):
    limits = np.iinfo(interpret.dtype_of(type))
    ends = rng.choice([limits.min, limits.max, -1], [*type.shape[:-1], 1])
    any_value = rng.integers(limits.min, limits.max, type.shape)
    return np.where(rng.random(type.shape) < share, ends, any_value).astype(limits.dtype)


@pytest.mark.parametrize("target", ["host", "neon+dotprod", "neon+dotprod+i8mm", "sve+i8mm"])
def test_sums_are_exact(target):
    text, buffers = program_of(CASES + SCALABLE * target.startswith("sve"))
    program = insitu.compile(text) if target == "host" else compile_for(target, text)
    rng, module = np.random.default_rng(0), parse_module(text)
    for share in (0.3, 1):
        ours = [extremes(type, rng, share) for type in buffers]
        theirs = [array.copy() for array in ours]
        interpret.run(module, "main", theirs, vscale=2)
        at_length(program, 256)(*ours)
        for number, (got, want) in enumerate(zip(ours, theirs)):
            np.testing.assert_array_equal(got, want, f"case {number // 4}")


@pytest.mark.parametrize(
    ("target", "left", "right", "instruction"),
    [
        ("x86-64-v3", "u8", "s8", "vpmaddwd"),
        ("x86-64-v3", "u8", "s7", "vpmaddubsw"),
        ("x86-64-v3", "s8", "u4", "vpmaddubsw"),
        ("x86-64-v3+avxvnni", "u8", "s8", "vpdpbusd"),
        ("x86-64-v3+avxvnni", "s16", "s8", "vpdpwssd"),
        ("x86-64-v4", "u8", "s7", "vpmaddubsw"),
        ("x86-64-v4+avx512vnni", "s8", "u8", "vpdpbusd"),
        ("neon+dotprod", "s8", "u4", "sdot"),
        ("neon+i8mm", "s8", "u8", "usmmla"),
        ("sve", "u8", "u8", "udot"),
    ],
)
def test_the_instruction_follows_from_the_values(target, left, right, instruction):
    text, _ = program_of([case(left, right, m=2, n=16)])
    assembly = insitu.compile(text, target=target).assembly
    assert instruction in assembly
    assert ("vpmaddubsw" in assembly) == (instruction == "vpmaddubsw")
