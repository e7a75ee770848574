"""Sequences, handles, parameters and failures, and the ways in which a schedule is given."""

import numpy as np
import pytest
from support.flags import run_flags
from support.schedules import apply, match, script
from support.single_ops import mlir_opt

import insitu
from insitu.cli.main import main
from insitu.dialects.common.slices import constant_int
from insitu.errors import CompileError
from insitu.schedule.transform.state import Silenceable
from insitu.syntax import parse_module, print_module


def product(name, element):
    a, b, c = (f"tensor<{shape}x{element}>" for shape in ("9x3", "3x10", "9x10"))
    return f"""func.func @{name}(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}
    """


ONE = product("main", "f32")
THREE = product("half", "f16") + ONE + product("double", "f64")
MATMULS = match("linalg.matmul")
BITS = MATMULS + "%bits = transform.get_precision_of_op %op : (OP) -> PARAM\n"
INDEX_BITS = MATMULS + "%bits = transform.get_precision_of_op %op : index\n"
REFUSED = "transform.loop.unroll %op {factor = 2} : OP\n"
OPERANDS = [
    np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
    for rows, columns in ((9, 3), (3, 10), (9, 10))
]


def tile(size, type="", target="%op", name="%t"):
    return (
        f"{name}, {name}_loop = transform.structured.tile_using_for {target} tile_sizes [{size}]"
        f" : (OP{type and ', ' + type}) -> (OP, OP)\n"
    )


def constants(name, *numbers):
    names = [f"{name}{i}" for i in range(len(numbers))]
    lines = [f"{n} = transform.param.constant {v} -> PARAM\n" for n, v in zip(names, numbers)]
    return "".join(lines) + f"{name} = transform.merge_handles {', '.join(names)} : PARAM\n"


def process(operands, body):
    arguments = ", ".join(f"%in{i}: tensor<?xi64>" for i in range(len(operands)))
    types = ", ".join(["PARAM"] * len(operands))
    return f"""%p = transform.process_param {", ".join(operands)} : ({types}) -> PARAM {{
    ^bb0({arguments}):
      {body}
      transform.yield %out : tensor<?xi64>
    }}
    """


def run(body, others="", payload=THREE):
    return apply(parse_module(payload), script(body, others))


def steps(module):
    return [constant_int(op.operands[2]) for op in module.walk() if op.name == "scf.for"]


def marks(module, name="test.mark"):
    return [str(op.attrs[name]) for op in module.walk() if name in op.attrs]


TILER = f"transform.named_sequence @tiler(%x: OP) {{ {tile(4, target='%x')} transform.yield }}"
NARROW = """transform.named_sequence @narrow(%x: OP {transform.readonly}) -> OP {
  transform.match.operation_name %x ["linalg.matmul"] : OP
  %bits = transform.get_precision_of_op %x : (OP) -> PARAM
  %limit = transform.param.constant 64 -> PARAM
  transform.match.param.cmpi lt %bits, %limit : PARAM
  transform.yield %x : OP
}"""
DIVIDE = "%out = arith.divsi %in0, %in1 : tensor<?xi64>"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (MATMULS + "transform.include @tiler failures(propagate) (%op) : (OP) -> ()", [4, 4, 4]),
        (MATMULS + f"transform.foreach %op : OP {{ ^bb0(%x: OP): {tile(2, '', '%x')} }}", [2] * 3),
        ("transform.foreach_match in %root @narrow -> @tiler : (OP) -> OP", [4, 4]),
        ("%op = transform.collect_matching @narrow in %root : (OP) -> OP\n" + tile(5), [5, 5]),
        (
            MATMULS
            + "%h:3 = transform.split_handle %op : (OP) -> (OP, OP, OP)\n"
            + tile(2, target="%h#2")
            + tile(3, target="%h#0", name="%u"),
            [3, 2],
        ),
        (
            MATMULS
            + "%v = transform.get_result %op[0] : (OP) -> !transform.any_value\n"
            + "%d = transform.get_defining_op %v : (!transform.any_value) -> OP\n"
            + tile(6, target="%d"),
            [6, 6, 6],
        ),
        (MATMULS + tile(4).replace("tile_sizes ", ""), [4, 4, 4]),
        (MATMULS + constants("%p", 7) + tile("%p", "PARAM"), [7, 7, 7]),
        (MATMULS + constants("%p", 1, 0, 3) + tile("%p", "PARAM"), [1, 3]),
        (
            BITS + constants("%n", 128) + process(["%n", "%bits"], DIVIDE) + tile("%p", "PARAM"),
            [8, 4, 2],
        ),
        (
            INDEX_BITS
            + "%n = arith.constant 100 : index\n%p = arith.ceildivui %n, %bits : index\n"
            + tile("%p", "index"),
            [7, 4, 2],
        ),
        (
            MATMULS
            + tile(1)
            + constants("%p", 2, 3, 4)
            + "transform.loop.unroll %t_loop by %p : OP, PARAM",
            [2, 3, 4],
        ),
        (
            MATMULS
            + "transform.sequence %op : OP failures(suppress) { ^bb0(%x: OP):\n"
            + REFUSED.replace("%op", "%x")
            + MATMULS.replace("%op", "%y")
            + tile(2, target="%y")
            + "}",
            [2, 2, 2],
        ),
        (
            match("func.func", "%f")
            + "transform.alternatives %f : OP { ^bb0(%x: OP):\n"
            + (MATMULS + tile(2) + REFUSED.replace("%op", "%t")).replace("%root", "%x")
            + "}, { ^bb0(%x: OP):\n"
            + (MATMULS + tile(3)).replace("%root", "%x")
            + "}",
            [3, 3, 3],
        ),
        (
            MATMULS
            + "transform.apply_patterns to %root { transform.apply_patterns.canonicalization } : OP\n"
            + tile(4),
            [4, 4, 4],
        ),
    ],
)
def test_which_ops_get_which_sizes(body, expected):
    assert steps(run(body, TILER + NARROW)) == expected


def test_scalable_sizes_follow_the_precision():
    sizes = "[[%p], [%p], 1]"
    module = run(f"""{BITS}{constants("%n", 128)}{process(["%n", "%bits"], DIVIDE)}
        %t, %l:3 = transform.structured.tile_using_for %op tile_sizes {sizes}
            : (OP, PARAM, PARAM) -> (OP, OP, OP, OP)
        transform.structured.vectorize %t vector_sizes {sizes} : OP, PARAM, PARAM""")
    written = [op.operands[0].type for op in module.walk() if op.name == "vector.transfer_write"]
    assert list(map(str, written)) == [
        "vector<[8]x[8]xf16>",
        "vector<[4]x[4]xf32>",
        "vector<[2]x[2]xf64>",
    ]


def structured(tests, result="PARAM", mode="propagate"):
    return f"""{MATMULS}%p = transform.match.structured failures({mode}) %op : (OP) -> {result} {{
    ^bb0(%x: OP):
      {tests.replace("@", "transform.match.structured.")}
      transform.match.structured.yield %found : {result}
    }}
    transform.debug.emit_param_as_remark %p : {result}
    """


CONTRACTION = '@body %x {contraction = ["arith.mulf", "arith.addf"]} : OP\n'
RANK = "%found = @rank %x : (OP) -> PARAM\n"
MATCHERS = [
    (structured(CONTRACTION + RANK), "3 : i64"),
    (structured("%found = @dim %x[except(-1)] {parallel} : (OP) -> PARAM"), "9 : i64, 10 : i64"),
    (structured("%found = @num_inputs %x : (OP) -> PARAM"), "2 : i64"),
    (
        structured(
            "%b, %m, %found, %k = @classify_contraction_dims %x"
            " : (OP) -> (PARAM, PARAM, PARAM, PARAM)"
        ),
        "1 : i64",
    ),
    (
        structured(
            "%v = @init %x[0] {projected_permutation} : (OP) -> !transform.any_value\n"
            "%found = @elemental_bitwidth %v : (!transform.any_value) -> PARAM"
        ),
        "32 : i64",
    ),
    (
        structured(
            "%found = @input %x[1] : (OP) -> !transform.affine_map", "!transform.affine_map"
        ),
        "(d0, d1, d2) -> (d2, d1)",
    ),
    (
        structured(
            "%user = @result %x[0] single : (OP) -> OP\n"
            '@body %x {reduction_position = 0} : OP\ntransform.match.operation_name %user ["func.return"] : OP\n'
            + RANK
        ),
        "3 : i64",
    ),
    (structured(RANK + "@body %x {passthrough} : OP", mode="suppress"), "3 : i64"),
]


@pytest.mark.parametrize(("body", "remark"), MATCHERS)
def test_structured_matchers(body, remark, capsys):
    run(body, payload=ONE)
    assert remark in capsys.readouterr().err.splitlines()[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (MATMULS + REFUSED, "cannot unroll 'linalg.matmul'"),
        (MATMULS + tile("1, 0, 0, 0").replace("0]", "2]").replace("(OP, OP)", "(OP, OP, OP)").replace("_loop", "_loop:2"), "too many tiles"),
        (MATMULS + constants("%p", -4) + tile("%p", "PARAM"), "negative size -4"),
        (MATMULS + constants("%p", 2, 3) + tile("%p", "PARAM"), "list of 2 for 3 payload ops"),
        (MATMULS + "%h:2 = transform.split_handle %op : (OP) -> (OP, OP)", "expected 2 payloads"),
        (MATMULS + '%c = transform.cast %op : OP to !transform.op<"scf.for">', "expected 'scf.for'"),
        (match("func.return") + "transform.get_precision_of_op %op : index", "numbers as elements"),
        (MATMULS + "%m = transform.merge_handles %op, %op : OP\n" + tile(2, target="%m"), "more than once"),
        (MATMULS + "transform.structured.tile_using_forall %op tile_sizes [0, 0, 1] : (OP) -> (OP, OP)", "would race"),
        (MATMULS + "transform.structured.vectorize %op vector_sizes [4, 4, 4] : OP", "more than 4"),
        (MATMULS + tile(f"[{1 << 62}]"), "but the limit is"),
        (MATMULS + "transform.structured.vectorize %op vector_sizes [9999, 9999, 9999] : OP", "tile first"),
        (MATMULS + "transform.annotate %op \"cast\" : OP", "cannot set the property 'cast'"),
    ],
)  # fmt: skip
def test_a_silenceable_failure_leaves_the_payload_and_can_be_suppressed(body, message):
    module = parse_module(THREE)
    with pytest.raises(Silenceable, match=message) as caught:
        apply(module, script(body))
    assert caught.value.location is not None
    assert print_module(module) == print_module(parse_module(THREE))
    inner = f"transform.sequence %root : OP failures(suppress) {{ ^bb0(%r: OP):\n{body}\n}}\n"
    assert marks(run(inner + 'transform.annotate %root "test.mark" : OP')) == ["unit"]


INVALIDATED = "uses a handle invalidated"
MARK = 'transform.annotate %other "mark" : OP'


@pytest.mark.parametrize(
    ("body", "message", "culprit"),
    [
        (MATMULS + tile(2) + tile(3, name="%u"), INVALIDATED, "%u, "),
        (MATMULS + match("linalg.matmul", "%other") + tile(2) + MARK, INVALIDATED, "annotate"),
        (MATMULS + match("arith.mulf", "%other") + tile(2) + MARK, INVALIDATED, "annotate"),
        (
            MATMULS
            + "%v = transform.get_result %op[0] : (OP) -> !transform.any_value\n"
            + tile(2)
            + "transform.get_defining_op %v : (!transform.any_value) -> OP",
            INVALIDATED,
            "get_defining_op",
        ),
        (
            MATMULS + "transform.include @tiler failures(suppress) (%op) : (OP) -> ()\n" + REFUSED,
            INVALIDATED,
            "unroll",
        ),
        (
            MATMULS + "transform.include @taker failures(suppress) (%op) : (OP) -> ()\n" + REFUSED,
            INVALIDATED,
            "unroll",
        ),
        (
            MATMULS + 'transform.structured.pad %op {padding_values = ["x", "y", "z"]}'
            " : (OP) -> (OP, OP, OP)",
            "expects a padding value of type 'f16'",
            "structured.pad",
        ),
        (BITS + constants("%z", 0) + process(["%bits", "%z"], DIVIDE), "by zero", "divsi"),
        (BITS + constants("%z", 1, 2) + process(["%bits", "%z"], DIVIDE), "unequal", "process"),
        (
            INDEX_BITS + "%z = arith.constant 0 : index\narith.remui %bits, %z : index",
            "by zero",
            "remui",
        ),
        ("transform.foreach_match in %root @count -> @tiler : (OP) -> OP", "cannot hold", "@tiler"),
        ("%m = memref.alloc() : memref<4xf32>", "cannot stand in a schedule", "alloc"),
        ("transform.include @missing failures(suppress) () : () -> ()", "@missing", "include"),
        ("transform.include @again failures(suppress) () : () -> ()", "recursion", "include"),
        ('transform.apply_registered_pass "nothing" to %root : (OP) -> OP', "nothing", "apply_"),
    ],
)
def test_a_definite_failure_is_located_and_cannot_be_suppressed(body, message, culprit):
    others = """transform.named_sequence private @missing()
    transform.named_sequence @count(%x: OP) -> PARAM {
      %n = transform.num_associations %x : (OP) -> PARAM
      transform.yield %n : PARAM
    }
    transform.named_sequence @taker(%x: OP {transform.consumed}) { transform.yield }
    transform.named_sequence @again() {
      transform.include @again failures(suppress) () : () -> ()
      transform.yield
    }"""
    inner = f"transform.sequence %root : OP failures(suppress) {{ ^bb0(%r: OP):\n{body}\n}}"
    with pytest.raises(CompileError, match=message) as caught:
        run(inner, TILER + others)
    assert not isinstance(caught.value, Silenceable)
    assert culprit in str(caught.value).splitlines()[1]


@pytest.mark.parametrize(
    "step",
    [
        "transform.loop.unroll %t_loop {factor = 1000000000} : OP",
        "transform.loop.pipeline %t_loop {read_latency = 1000000000} : (OP) -> OP",
    ],
)
def test_endless_copying_is_refused_but_a_short_loop_takes_any_factor(step):
    body = MATMULS + tile(1) + "transform.structured.vectorize %t vector_sizes [1, 10, 3] : OP\n"
    apply(parse_module(ONE), script(body + step))
    with pytest.raises(Silenceable, match="would make 1000000000 copies"):
        apply(parse_module(ONE.replace("9x", "?x")), script(body + step))


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ("nofold = [1]", "has no option 'nofold'"),
        ("transpose_paddings = [[1, 0]]", "ignores 'transpose_paddings'"),
        ("my.note, padding_values = [#ub.poison, #ub.poison, #ub.poison]", None),
    ],
)
def test_an_option_without_effect_gets_one_warning(options, warning, capsys):
    pad = f"transform.structured.pad %x {{{options}}} : (OP) -> (OP, OP, OP)"
    run(MATMULS + f"transform.foreach %op : OP {{ ^bb0(%x: OP):\n{pad}\n}}")
    warnings = [line for line in capsys.readouterr().err.splitlines() if ": warning: " in line]
    assert [warning in line for line in warnings] == ([True] if warning else [])


def test_an_annotation_may_set_a_property():
    hidden = '%v = transform.param.constant "private" -> !transform.any_param\n'
    hidden += 'transform.annotate %op "sym_visibility" = %v : OP, !transform.any_param'
    module = apply(parse_module(ONE), script(match("func.func") + hidden))
    assert "func.func private @main" in print_module(module)


def test_a_pass_takes_options_from_parameters():
    module = run(f"""{constants("%p", 2)}{MATMULS}{tile("[3]")}
        transform.apply_registered_pass "fix-vscale" with options = {{value = %p}} to %root
            : (OP, PARAM) -> OP""")
    assert steps(run_flags(module, "canonicalize")) == [6, 6, 6]


def test_the_interpreter_pass_keeps_the_schedule_until_it_is_erased():
    module = run_flags(parse_module(ONE + script(MATMULS + tile(4))), "transform-interpreter")
    assert steps(module) == [4] and "named_sequence @" in print_module(module)
    run_flags(module, "test-transform-dialect-erase-schedule")
    assert "named_sequence @" not in print_module(module)
    with pytest.raises(CompileError, match="could not find a named sequence"):
        run_flags(module, "transform-interpreter")


def test_libraries_define_what_a_schedule_declares(tmp_path):
    (tmp_path / "library.mlir").write_text(script(MATMULS + tile(2), TILER))
    preload = f"transform-preload-library{{transform-library-paths={tmp_path}}}"
    assert steps(run_flags(parse_module(ONE), preload, "transform-interpreter")) == [2]
    include = "transform.include @tiler failures(propagate) (%op) : (OP) -> ()"
    own = script(MATMULS + include, "transform.named_sequence private @tiler(OP)")
    assert steps(run_flags(parse_module(ONE + own), preload, "transform-interpreter")) == [4]


def test_another_entry_point_with_arguments():
    other = "transform.named_sequence @other(%r: OP, %op: OP, %p: PARAM) {"
    text = THREE + script("", f"{other} {tile('%p', 'PARAM')} transform.yield }}")
    options = "entry-point=other debug-bind-trailing-args=linalg.matmul,#2;3;4"
    assert steps(run_flags(parse_module(text), f"transform-interpreter{{{options}}}")) == [2, 3, 4]


@pytest.mark.parametrize("flags", [[], ["--interpret"]])
def test_a_schedule_on_the_command_line_replaces_the_files(tmp_path, flags, capsys):
    program, schedule, inputs, output = (tmp_path / n for n in ("p.mlir", "s.mlir", "i.npz", "o.npz"))  # fmt: skip
    program.write_text(ONE + script(MATMULS + REFUSED))
    schedule.write_text(script(MATMULS + tile("[2]")))
    np.savez(inputs, *OPERANDS)
    words = list(map(str, ["run", program, "--input", inputs, "--output", output, *flags]))
    assert main(words) == 1 and "cannot unroll" in capsys.readouterr().err
    assert main([*words, "--schedule", str(schedule)]) == 0
    a, b, c = OPERANDS
    np.testing.assert_array_equal(np.load(output)["arr_0"], a @ b + c)


def test_threads_over_an_empty_tensor_pass_the_checker():
    threads = "transform.structured.tile_using_forall %op num_threads [3, [3]] : (OP) -> (OP, OP)"
    program = insitu.compile(
        ONE.replace("9x", "0x"), schedule=script(MATMULS + threads), check=True
    )
    a, b, c = OPERANDS
    assert program(a[:0], b, c[:0])[0].shape == (0, 10)


def test_a_schedule_may_bufferize_the_entry():
    bufferize = """transform.bufferization.one_shot_bufferize layout{IdentityLayoutMap} %root
        {bufferize_function_boundaries = true} : (OP) -> OP"""
    a, b, c = (array.copy() for array in OPERANDS)
    (result,) = insitu.compile(ONE, schedule=script(MATMULS + tile(4) + bufferize))(a, b, c)
    np.testing.assert_array_equal(result, a @ b + OPERANDS[2])
    np.testing.assert_array_equal(c, OPERANDS[2])


def test_mlir_reads_the_scripts_that_we_print():
    bodies = [body for body, _ in MATCHERS] + [
        MATMULS + tile(4).replace("tile_sizes ", ""),
        MATMULS + tile("[4]") + REFUSED.replace("%op", "%t_loop"),
        f"""{MATMULS}%r:4 = transform.structured.tile_reduction_using_for %op
            by tile_sizes = [0, 0, 2] : (OP) -> (OP, OP, OP, OP)
        %s:4 = transform.structured.tile_reduction_using_forall %r#2
            by num_threads = [0, 0, 2] : (OP) -> (OP, OP, OP, OP)
        %t:2 = transform.structured.tile_using_forall %s#1 tile_sizes [2] : (OP) -> (OP, OP)
        %u:2 = transform.structured.fuse %t#0 tile_sizes [2] : (OP) -> (OP, OP)
        %v:3 = transform.structured.pad %u#0 pad_to_multiple_of [2] {{padding_dimensions = [0]}}
            : (OP) -> (OP, OP, OP)
        transform.structured.pack %v#0 packed_sizes = [2, 0, 0] : (OP) -> OP""",
    ]
    modules = [parse_module(script(body)) for body in bodies]
    texts = [print_module(m, generic=form) for m in modules for form in (False, True)]
    assert len(mlir_opt(texts)) == len(texts)
    for text, module in zip(texts[1::2], modules):
        assert print_module(parse_module(text)) == print_module(module)
