"""Past a limit, the refusal is a located error, and it comes before the memory is spent."""

import re
import resource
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


REFUSED = {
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


def compile_in_2_gb(text, folder):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    script = "import sys; from insitu.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "compile", "-", "-o", folder / "m.o"]
    return subprocess.run(command, input=text, text=True, capture_output=True, preexec_fn=cap)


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
