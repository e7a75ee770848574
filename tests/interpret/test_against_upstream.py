"""The interpreter against MLIR's own runner and bufferizer."""

import io

import numpy as np
from support.differential import assert_same, reference
from support.mlir_runner import printed_by_runner, through, without_addresses
from support.programs import generate

BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops"
# Upstream refuses or miscompiles some uses of these.
UNSOUND = {
    *("branch", "branch_loop", "execute_region", "while", "index_switch", "call", "recursion"),
    *(
        "materialize",
        "generate",
        "map",
        "unranked",
        "elementwise",
        "vector",
        "forall",
        "partial_write",
    ),
}


def optimize(text, passes):
    return through("mlir-opt-22", text, *passes)


def assert_prints_the_same(text):
    lowered = optimize(text, ["--convert-to-llvm", "--reconcile-unrealized-casts"])
    printed = io.StringIO()
    reference(text, stdout=printed)
    assert without_addresses(printed.getvalue()) == printed_by_runner(lowered)


def test_memrefs_print_as_under_the_runner():
    constants = [
        ("F32", "", "f32", "2.5"),
        ("F32", "4x", "f32", "[1.0e-7, 0x7FC00000, 0xFF800000, -0.0]"),
        ("F64", "1x2x", "f64", "[[123456789.0, 0.1]]"),
        ("F16", "2x1x", "f16", "[[0.1], [3.0]]"),
        ("BF16", "2x", "bf16", "[0.1, 3.0]"),
        ("I32", "3x2x2x", "i32", np.arange(-5, 7).reshape(3, 2, 2).tolist()),
        ("I8", "2x", "i8", "[65, 98]"),
        ("I16", "2x", "i16", "[-1, 2]"),
        ("Ind", "2x", "index", "[-1, 2]"),
        ("C32", "1x", "complex<f32>", "[(1.5, -2.0)]"),
        ("ShapeI64", "2x3x", "i64", "7"),
    ]
    declarations, body = {}, []
    for n, (suffix, shape, element, literal) in enumerate(constants):
        type, unranked = f"memref<{shape}{element}>", f"memref<*x{element}>"
        declarations[n] = f"memref.global @g{n} : {type} = dense<{literal}>"
        declarations[suffix] = (
            f"func.func private @printMemref{suffix}({unranked}) attributes {{llvm.emit_c_interface}}"
        )
        body += [
            f"%g{n} = memref.get_global @g{n} : {type}",
            f"%u{n} = memref.cast %g{n} : {type} to {unranked}",
            f"call @printMemref{suffix}(%u{n}) : ({unranked}) -> ()",
        ]
    assert_prints_the_same(
        "\n".join([*declarations.values(), "func.func @main() {", *body, "return }"])
    )


def test_scalars_print_as_under_the_runner():
    calls = [
        ("Open", "", ""),
        ("I64", "i64", "-3"),
        ("Comma", "", ""),
        ("U64", "i64", "-3"),
        ("F32", "f32", "0.333333333"),
        ("F64", "f64", "1.0e100"),
        ("Close", "", ""),
        ("Newline", "", ""),
    ]
    lines = [f"func.func private @print{name}({type})" for name, type, _ in calls]
    lines.append("func.func @main() {")
    for name, type, literal in calls:
        lines += [f"%{name} = arith.constant {literal} : {type}"] * bool(type)
        lines.append(f"call @print{name}({f'%{name}' if type else ''}) : ({type}) -> ()")
    assert_prints_the_same("\n".join([*lines, "return }"]))


def test_programs_compute_the_same_on_the_buffers_that_upstream_gives_them():
    programs = [generate(seed, without=UNSOUND, ops=8) for seed in range(100)]
    separator = "\n// -----\n"
    text = optimize(separator.join(p.text for p in programs), ["--split-input-file", BUFFERIZE])
    for program, buffered in zip(programs, text.split(separator), strict=True):
        assert_same(reference(buffered, program.inputs), reference(*program), program.text)
