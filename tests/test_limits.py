"""Past a limit, the refusal is a located error, and it comes before the memory is spent."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import insitu
from insitu import limits

HUGE = "tensor<30000x30000xf32>"


def main(body, arguments="", result=""):
    returned = f"%r : {result}" if result else ""
    return f"func.func @main({arguments}) -> ({result}) {{\n{body}\nreturn {returned}\n}}\n"


def doubling(name, opener, closer):
    lines = [f"{name}{i + 1} = {opener}{name}{i}, {name}{i}{closer}\n" for i in range(60)]
    return f"{name}0 = {opener}i1{closer}\n" + "".join(lines)


def on_vectors(shape, op="arith.negf"):
    memref, vector = f"memref<{shape}xf32>", f"vector<{shape}xf32>"
    body = f"""%v = vector.load %a[%i, %i] : {memref}, {vector}
      %w = {op} %v : {vector}
      vector.store %w, %a[%i, %i] : {memref}, {vector}"""
    return main(body, f"%a: {memref}, %i: index")


def element_of(constant, type=HUGE):
    body = f"%c = arith.constant {constant} : {type}\n%r = tensor.extract %c[%i, %i] : {type}"
    return main(body, "%i: index", "f32")


def scheduled(body, sequences=""):
    return f"""{main("")} module attributes {{transform.with_named_sequence}} {{ {sequences}
      transform.named_sequence @__transform_main(%h0: {OP} {{transform.readonly}}) {{
        {body}
        transform.yield }} }}"""


def including(count):
    def include(number):
        return f"transform.include @s{number} failures(propagate) (%h0) : ({OP}) -> ()\n"

    head = f"(%h0: {OP} {{transform.readonly}})"
    bodies = [*(include(number + 1) for number in range(count)), ""]
    sequences = (
        f"transform.named_sequence @s{number}{head} {{ {body} transform.yield }}\n"
        for number, body in enumerate(bodies)
    )
    return scheduled(include(0), "".join(sequences))


OP = "!transform.any_op"
SQUARING = f"%h1 = transform.merge_handles %h0, %h0, %h0 : {OP}\n" + "".join(
    f"%h{i + 1} = transform.replicate num(%h{i}) %h{i} : {OP}, {OP}\n" for i in range(1, 9)
)
LOCATIONS = '#a0 = loc("a")\n' + "".join(
    f"#a{i + 1} = loc(callsite(#a{i} at #a{i}))\n" for i in range(60)
)
AXES = f"tensor<{10**10}xi32>"
SUM = f"""%axes = "tf.Const"() {{value = dense<0> : {AXES}}} : () -> {AXES}
  %r = "tf.Sum"(%a, %axes) : (tensor<4xf32>, {AXES}) -> tensor<f32>"""
ALIGNED = f"memref.global @g : memref<f32> = dense<1.0> {{alignment = {2**31}}}\n" + main(
    "%g = memref.get_global @g : memref<f32>\n%r = memref.load %g[] : memref<f32>", "", "f32"
)
PRODUCT = f"%r = affine.apply affine_map<(i) -> (i * {2**62} * 4)>(%i)"
SIGNAL = f"tensor<{2**30 + 7}xcomplex<f32>>"
FOURIER = f"%r = stablehlo.fft %a, type = FFT, length = [{2**30 + 7}] : ({SIGNAL}) -> {SIGNAL}"
REFUSED = {
    "transform": (main(FOURIER, f"%a: {SIGNAL}", SIGNAL), "has the length 1073741831"),
    "a location in a type": (LOCATIONS + main("", "%a: tensor<f32, #a60>"), "stand for over"),
    "a written location": (LOCATIONS + main("", "%a: tensor<f32, loc(#a60)>"), "stand for over"),
    "a location in kept text": (LOCATIONS + "#b = #some.thing<#a60>", "stand for over"),
    "wide elements": (element_of(f"dense<[{'1,' * 199}2]>", "tensor<200xi16000000>"), "stands for"),
    "axes": (main(SUM, "%a: tensor<4xf32>", "tensor<f32>"), "limit on rank"),
    "alignment": (ALIGNED, "a power of two up to"),
    "affine constants": (main(PRODUCT, "%i: index", "index"), "too large for index"),
    "handles": (scheduled(SQUARING), "makes a list of 43046721"),
    "named sequences": (including(150), "nests named sequences"),
    "regions": (main("scf.execute_region {\n" * 999 + "scf.yield }\n" * 999), "nesting"),
    "attribute aliases": (doubling("#a", "[", "]"), "aliases here stand for over"),
    "type aliases": (doubling("!a", "tuple<", ">"), "aliases here stand for over"),
    "rank": (main("", f"%a: tensor<{'1x' * 9999}f32>"), "rank is over"),
    "list": (element_of(f"dense<[{'1,' * limits.LISTED_ELEMENTS}1]>"), "use hex"),
    "sparse": (element_of("sparse<[[0, 0]], [1.0]>"), "stands for 3600000000 bytes"),
    "argument": (main("", f"%a: tensor<{2**32}x{2**32}xf32>"), "more than can be addressed"),
    "strides": (main("", f"%a: memref<0x{2**32}x{2**32}xf32>"), "more than can be addressed"),
    "integer": (main("%w = arith.extsi %a : i8 to i99999", "%a: i8"), "4096 bits"),
    "lanes": (on_vectors("1x9999"), "4096 lanes"),
    "rows": (on_vectors("99999x1"), "65536 rows"),
    "elements": (on_vectors("999x999"), "262144 elements"),
    "instructions": (on_vectors("64x4096", "math.tanh"), "instructions in a row"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_limit(name):
    text, complaint = REFUSED[name]
    with pytest.raises(insitu.CompileError, match=complaint) as caught:
        insitu.compile(text)
    assert caught.value.location is not None


def test_the_location_of_an_op_has_no_limit():
    insitu.compile(LOCATIONS + main('cf.assert %a, "no" loc(#a60)', "%a: i1"))(True)


def test_a_long_shape_is_not_unrolled():
    shape = "tensor<1000000xindex>"
    body = f"""%s = tensor.splat %n : {shape}
      %r = shape.num_elements %s : {shape} -> index"""
    assert insitu.compile(main(body, "%n: index", "index"))(-1) == [1]


@pytest.mark.parametrize(("size", "stride"), [(5, 2**62), (2**62 + 1, 4), (3, 2**63 - 1), (3, -1)])
def test_the_extent_of_a_strided_buffer_does_not_wrap(size, stride):
    type = "memref<?xf32, strided<[?]>>"
    body = f"""%m = memref.alloc(%n)[%s] : {type}
      memref.store %x, %m[%i] : {type}
      %r = memref.load %m[%j] : {type}"""
    arguments = "%n: index, %s: index, %i: index, %j: index, %x: f32"
    program = insitu.compile(main(body, arguments, "f32"))
    assert program(5, 3, 4, 4, 1.5) == [1.5]
    with pytest.raises(insitu.ExecutionError, match="negative or too large"):
        program(size, stride, 0, 0, 1.5)


def compile_in_2_gb(text, folder):
    capped = ["sh", "-c", 'ulimit -v 2097152 && exec "$@"', "sh", sys.executable, "-m", "insitu"]
    command = [*capped, "compile", "-", "-o", folder / "m.o"]
    return subprocess.run(command, input=text, text=True, capture_output=True)


def test_a_huge_splat_costs_nothing(tmp_path):
    body = f"""%r = arith.constant dense<1.0> : {HUGE}
      %e = math.exp %r : {HUGE}
      %x = tensor.extract %e[%i, %i] : {HUGE}
      memref.store %x, %m[] : memref<f32>"""
    done = compile_in_2_gb(main(body, "%i: index, %m: memref<f32>", HUGE), tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "m.o").stat().st_size < 20_000


def test_a_huge_splat_that_a_file_would_have_to_hold(tmp_path):
    type = HUGE.replace("tensor", "memref")
    body = f"%g = memref.get_global @g : {type}\n%r = memref.load %g[%i, %i] : {type}"
    text = f"memref.global constant @g : {type} = dense<1.0>\n{main(body, '%i: index', 'f32')}"
    assert "<stdin>:3:6: error: a constant of equal" in compile_in_2_gb(text, tmp_path).stderr


@pytest.mark.parametrize(("type", "value"), [("f32", -0.0), ("i1", 1), ("index", -7), ("f16", 2.5)])
def test_a_returned_splat_is_filled(type, value):
    tensor = f"tensor<20x33x{type}>"
    text = main(f"%r = arith.constant dense<{value}> : {tensor}", "", tensor)
    (result,) = insitu.compile(text, check=True)()
    assert result.tobytes() == np.full((20, 33), value, result.dtype).tobytes()


def test_the_page_gives_every_limit():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    stated = {int(n.replace(",", "")) for n in re.findall(r"\| ([\d,]+) \|", page)}
    assert stated == {value for name, value in vars(limits).items() if name.isupper()}
