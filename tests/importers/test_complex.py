"""Complex numbers: the dialect and its edges, planes, packed memory, and StableHLO against JAX."""

import ctypes

import numpy as np
import pytest
from support import tools
from support.differential import assert_same, reference

import insitu
from insitu.errors import CompileError
from insitu.importers import lower_to_linalg, split_complex
from insitu.ir import verify
from insitu.syntax import parse_module, print_module

TYPES = pytest.mark.parametrize(("part", "dtype"), [("f32", np.complex64), ("f64", np.complex128)])


def normal(*shape, dtype=np.complex64):
    return (np.random.default_rng(sum(shape)).normal(size=(*shape, 2)) @ [1, 1j]).astype(dtype)


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny * 4, 1e-20, 0.6, 1, 30, np.log(limits.max) + 0.2, limits.max * 0.9]
    parts = np.array([*sizes, *(-float(size) for size in sizes)], limits.dtype)
    return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()


def assert_close(got, wanted, ulps=16):
    """Each part is compared with the larger of the two."""
    limits = np.finfo(wanted.dtype)
    parts = np.nan_to_num(abs(np.stack([wanted.real, wanted.imag])), posinf=0)
    room = ulps * limits.eps * parts.max(0) + 2 * limits.tiny
    with np.errstate(all="ignore"):
        for x, y in ((got.real, wanted.real), (got.imag, wanted.imag)):
            is_close = (x == y) | (np.isnan(x) & np.isnan(y)) | (abs(x - y) <= room)
            assert is_close.all(), (got[~is_close][:3], wanted[~is_close][:3])


def mapping(body, part, results=("C",)):
    """`body` computes `%r0`, ... from `%z` and `%w`."""
    types = [f"tensor<?x{result}>" for result in results]
    listed, count = ", ".join(types), len(types)
    empties = "\n".join(f"%e{i} = tensor.empty(%n) : {type}" for i, type in enumerate(types))
    maps = ", ".join(["affine_map<(i) -> (i)>"] * (2 + count))

    def each(form):
        return ", ".join(form.format(i, result) for i, result in enumerate(results))

    text = f"""func.func @main(%a: tensor<?xC>, %b: tensor<?xC>) -> ({listed}) {{
      %c0 = arith.constant 0 : index
      %n = tensor.dim %a, %c0 : tensor<?xC>
      {empties}
      %y:{count} = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
          ins(%a, %b : tensor<?xC>, tensor<?xC>) outs({each("%e{}")} : {listed}) {{
        ^bb0(%z: C, %w: C, {each("%o{}: {}")}):
          {body}
          linalg.yield {each("%r{}")} : {", ".join(results)}
      }} -> ({listed})
      return {each("%y#{}")} : {listed} }}"""
    return text.replace("C", f"complex<{part}>")


def agrees_with_the_interpreter(text, inputs, **options):
    copies = [array.copy() for array in inputs]
    expected = insitu.interpret.run(parse_module(text), "main", copies)
    assert_same(insitu.compile(text, **options)(*inputs), expected, tolerance=1e-4)
    assert_same(inputs, copies, tolerance=1e-4)


@TYPES
def test_functions_at_the_edges(part, dtype):
    names = ["sqrt", "log", "exp", "tanh", "sign", "cos", "abs", "angle"]
    body = "\n".join(f"%r{i} = complex.{name} %z : C" for i, name in enumerate(names))
    text, z = mapping(body, part, ["C"] * 6 + [part] * 2), edges(dtype)
    for name, got in zip(names, insitu.compile(text)(z, z)):
        with np.errstate(all="ignore"):
            wanted = getattr(np, name)(z.astype(np.clongdouble)).astype(got.dtype)
        assert_close(got, wanted, ulps=32)


@TYPES
def test_division_neither_overflows_nor_loses_infinities(part, dtype):
    big, tiny, inf = np.finfo(dtype).max, np.finfo(dtype).tiny, np.inf
    cases = [
        (complex(big, big), complex(big, big), 1),
        (complex(big, -big), complex(big, big), -1j),
        (complex(tiny, 3 * tiny), complex(tiny, tiny), 2 + 1j),
        (1 - 1j, 0, complex(inf, -inf)),
        (1 + 1j, complex(inf, inf), 0),
        (complex(inf, inf), 2, complex(inf, inf)),
    ]
    z, w, wanted = np.array(cases, dtype).T
    assert_close(insitu.compile(mapping("%r0 = complex.div %z, %w : C", part))(z, w)[0], wanted)


def test_the_other_ops_of_the_dialect():
    unary = ["conj", "neg", "expm1", "log1p", "rsqrt", "sin", "tan"]
    calls = [f"{name} %z" for name in unary] + [f"{n} %z, %w" for n in ("sub", "pow", "atan2")]
    body = "\n".join(f"%r{i} = complex.{call} : C" for i, call in enumerate(calls))
    body += """
      %three = arith.constant -3 : i32
      %r10 = complex.powi %z, %three : C, i32
      %k = complex.constant [1.5 : f32, -2.0 : f32] : C
      %bits = complex.bitcast %k : C to f64
      %same = complex.bitcast %bits : f64 to C
      %x = complex.im %w : C
      %t = complex.create %x, %x : C
      %r11 = complex.mul %same, %t fastmath<contract> : C
      %r12 = complex.eq %z, %z : C
      %r13 = complex.neq %z, %w : C"""
    text = mapping(body, "f32", ["C"] * 12 + ["i1"] * 2)
    printed = print_module(parse_module(text))
    assert print_module(parse_module(printed)) == printed
    agrees_with_the_interpreter(text, [normal(21), normal(22)[1:]])


MEMORY = """
memref.global "private" constant @table : memref<2xC> = dense<[(1.0, 2.0), (3.0, -4.0)]>
func.func private @turn(%z: C, %n: index) -> (index, C) attributes {no_inline} {
  %w = complex.mul %z, %z : C
  %zero = arith.constant 0 : index
  %ends = arith.cmpi eq, %n, %zero : index
  cf.cond_br %ends, ^end(%z : C), ^end(%w : C)
^end(%r: C):
  return %n, %r : index, C
}
func.func @main(%a: memref<5x7xC>, %b: memref<7x9xC>, %c: memref<5x9xC>, %z: C) -> C {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  linalg.matmul ins(%a, %b : memref<5x7xC>, memref<7x9xC>) outs(%c : memref<5x9xC>)
  %row = memref.subview %a[1, 0] [1, 3] [1, 2] : memref<5x7xC> to memref<3xC, strided<[2], offset: 7>>
  linalg.fill ins(%z : C) outs(%row : memref<3xC, strided<[2], offset: 7>>)
  %table = memref.get_global @table : memref<2xC>
  %sum = scf.parallel (%i) = (%c0) to (%c2) step (%c1) init(%z) -> C {
    %x = memref.load %table[%i] : memref<2xC>
    %n, %y = func.call @turn(%x, %i) : (C, index) -> (index, C)
    memref.store %y, %b[%n, %n] : memref<7x9xC>
    scf.reduce(%y : C) {
    ^bb0(%l: C, %r: C):
      %s = complex.add %l, %r : C
      scf.reduce.return %s : C
    }
  }
  return %sum : C
}"""


@TYPES
def test_memrefs_branches_and_calls(part, dtype):
    inputs = [normal(*shape, dtype=dtype) for shape in ((5, 7), (7, 9), (5, 9), ())]
    agrees_with_the_interpreter(MEMORY.replace("C", f"complex<{part}>"), inputs, check=True)


@TYPES
@pytest.mark.parametrize("strict_fp", [False, True])
def test_a_product_of_memrefs_that_may_overlap(part, dtype, strict_fp):
    text = """func.func @main(%a: memref<20x20xT>, %c: memref<20x20xT>) {
      %v = memref.transpose %a (i, j) -> (j, i) : memref<20x20xT> to memref<20x20xT, strided<[1, 20]>>
      linalg.matmul ins(%a, %v : memref<20x20xT>, memref<20x20xT, strided<[1, 20]>>) outs(%c : memref<20x20xT>)
      return }""".replace("T", f"complex<{part}>")
    program, a = insitu.compile(text, strict_fp=strict_fp, check=True), normal(20, 20, dtype=dtype)
    program(a, c := a.copy())
    np.testing.assert_allclose(c, a + a @ a.T, atol=1e-4)
    shared, expected = a / 20, a / 20
    program(shared, shared)
    for i, j, k in np.ndindex(20, 20, 20):
        expected[i, j] += expected[i, k] * expected[j, k]
    np.testing.assert_allclose(shared, expected, atol=1e-4)


def test_products_of_memrefs_see_the_stores_between_them():
    text = """func.func @main(%a: M {llvm.noalias}, %b: M {llvm.noalias}, %z: complex<f32>) {
      %c = memref.alloc() : M
      affine.for %i = 0 to 2 {
        linalg.fill ins(%z : complex<f32>) outs(%c : M)
        linalg.matmul ins(%a, %b : M, M) outs(%c : M)
        memref.store %z, %b[%i, %i] : M
        linalg.matmul ins(%a, %b : M, M) outs(%c : M)
        linalg.matmul ins(%c, %b : M, M) outs(%a : M)
      }
      return }""".replace("M", "memref<8x8xcomplex<f32>>")
    inputs = [normal(8, 8) / 8, normal(9, 8)[1:] / 8, normal()]
    agrees_with_the_interpreter(text, inputs, check=True)


TENSORS = """
func.func @main(%a: tensor<6x10xC>, %x: tensor<12x9xP>) -> (tensor<6x9xC>, C) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %k = arith.constant dense<[(1.0, 2.0), (3.0, -4.0)]> : tensor<2xC>
  %z = tensor.extract %k[%c1] : tensor<2xC>
  %p = tensor.pad %a low[0, 1] high[0, 1] {
  ^bb0(%i: index, %j: index):
    tensor.yield %z : C
  } : tensor<6x10xC> to tensor<6x12xC>
  %s = arith.constant dense<(0.5, 1.0)> : tensor<6x9xC>
  %m = linalg.matmul ins(%p, %x : tensor<6x12xC>, tensor<12x9xP>) outs(%s : tensor<6x9xC>) -> tensor<6x9xC>
  %r = scf.forall (%i) in (6) shared_outs(%o = %m) -> tensor<6x9xC> {
    %row = tensor.extract_slice %o[%i, 0] [1, 9] [1, 1] : tensor<6x9xC> to tensor<9xC>
    %own = tensor.extract_slice %a[%i, 1] [1, 9] [1, 1] : tensor<6x10xC> to tensor<9xC>
    %d = linalg.div ins(%row, %own : tensor<9xC>, tensor<9xC>) outs(%row : tensor<9xC>) -> tensor<9xC>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %d into %o[%i, 0] [1, 9] [1, 1] : tensor<9xC> into tensor<6x9xC>
    }
  }
  %w = tensor.extract %s[%c0, %c1] : tensor<6x9xC>
  %f = tensor.from_elements %w, %z : tensor<2xC>
  %t = tensor.splat %w : tensor<C>
  %u = linalg.dot ins(%f, %k : tensor<2xC>, tensor<2xC>) outs(%t : tensor<C>) -> tensor<C>
  %v = tensor.extract %u[] : tensor<C>
  return %r, %v : tensor<6x9xC>, C
}"""


@TYPES
@pytest.mark.parametrize("options", [{"check": True}, {"strict_fp": True}])
def test_tensors(part, dtype, options):
    text = TENSORS.replace("C", f"complex<{part}>").replace("P", part)
    inputs = [normal(6, 10, dtype=dtype), normal(12, 9, dtype=dtype).real.copy()]
    agrees_with_the_interpreter(text, inputs, **options)


@TYPES
@pytest.mark.parametrize("target", ["sve", "rvv", "neon"])
def test_other_targets(part, dtype, target):
    tools.require("qemu-riscv64" if target == "rvv" else "qemu-aarch64")
    text = mapping("%r0 = complex.div %z, %w : C", part)
    inputs = [normal(37, dtype=dtype), normal(38, dtype=dtype)[1:]]
    assert_same(insitu.compile(text, target=target)(*inputs), reference(text, inputs), "", 1e-5)


def test_from_c(tmp_path):
    tools.require("cc")
    program = insitu.compile(mapping("%r0 = complex.mul %z, %w : C", "f32"))
    program.save(path := tmp_path / "libproduct.so", name="product")
    z, w, out = (normal(n).view(np.float32)[1:39].view(np.complex64) for n in (20, 21, 22))
    a, b, result = (ctypes.c_void_p(array.ctypes.data) for array in (z, w, out))
    size = ctypes.c_int64(len(z))
    assert ctypes.CDLL(str(path)).product(a, size, b, size, result, None) == 0
    assert_close(out, z * w)


@TYPES
def test_printing(part, dtype, capfd):
    name = f"printMemrefC{part[1:]}"
    text = f"""func.func private @{name}(memref<*xT>)
    func.func @main(%a: memref<2xT>) {{
      linalg.add ins(%a, %a : memref<2xT>, memref<2xT>) outs(%a : memref<2xT>)
      %u = memref.cast %a : memref<2xT> to memref<*xT>
      call @{name}(%u) : (memref<*xT>) -> ()
      return }}"""
    insitu.compile(text.replace("T", f"complex<{part}>"))(np.array([1 + 2j, -3j], dtype))
    assert "(2,4)" in capfd.readouterr().out


def test_a_donated_argument_holds_only_a_result_of_its_own_type():
    text = mapping(
        "%r0 = complex.bitcast %z : C to i64\n%r1 = complex.conj %w : C", "f32", ["i64", "C"]
    ).replace("?", "9").replace("(%n)", "()")  # fmt: skip
    z, w = normal(9), normal(10)[1:]
    expected = [z.view(np.int64).copy(), w.conj()]
    results = insitu.compile(text, donate=0)(z, w)
    assert_same(results, expected)
    assert results[1] is z


def test_an_update_of_an_argument_converts_only_its_slice():
    text = """func.func @main(%a: tensor<999xC>, %b: tensor<2xC>, %i: tensor<i32>) -> tensor<999xC> {
      %c = stablehlo.multiply %b, %b : tensor<2xC>
      %r = stablehlo.dynamic_update_slice %a, %c, %i : (tensor<999xC>, tensor<2xC>, tensor<i32>) -> tensor<999xC>
      return %r : tensor<999xC> }""".replace("C", "complex<f32>")
    program = insitu.compile(text, donate=0, target="x86-64-v3")
    assert program.sizes(normal(999), normal(2), np.int32(5)).arena_bytes <= 64


def test_round_trips_cost_nothing():
    module = parse_module(
        """func.func @main(%a: tensor<8xf32>, %b: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
      %z = stablehlo.complex %a, %b : tensor<8xcomplex<f32>>
      %x = stablehlo.real %z : (tensor<8xcomplex<f32>>) -> tensor<8xf32>
      %y = stablehlo.imag %z : (tensor<8xcomplex<f32>>) -> tensor<8xf32>
      return %y, %x : tensor<8xf32>, tensor<8xf32> }"""
    )
    lower_to_linalg(module)
    split_complex(module)
    verify(module)
    assert [op.name for op in module.walk()[2:]] == ["func.return"]


def test_constants_like_and_checks():
    text = """func.func @main(%a: tensor<2xC>) {
      %k = "chlo.constant_like"(%a) {value = #complex.number<:f32 1.0, -2.0> : C} : (tensor<2xC>) -> tensor<2xC>
      stablehlo.custom_call @check.expect_close(%a, %k) {has_side_effect = true} : (tensor<2xC>, tensor<2xC>) -> ()
      return }"""
    program = insitu.compile(text.replace("C", "complex<f32>"))
    program(np.full(2, 1 - 2j, np.complex64))
    with pytest.raises(insitu.InsituError, match=r"\[1\]: got \(1.0, 2.0\), expected \(1.0, -2"):
        program(np.array([1 - 2j, 1 + 2j], np.complex64))


def test_c_functions_take_no_complex_values():
    text = """func.func private @cexpf(C) -> C
    func.func @main(%z: C) -> C { %r = call @cexpf(%z) : (C) -> C return %r : C }"""
    with pytest.raises(CompileError, match="by value"):
        insitu.compile(text.replace("C", "complex<f32>"), extern="cexpf")


def test_branch_cuts_are_those_of_jax():
    jax = tools.require_module("jax")
    lax, parts = jax.lax, np.array([0, -0.0, 0.5, -0.5, 4, -4, 1e30, -1e30], np.float32)
    z = np.stack(np.meshgrid(parts, parts), -1).view(np.complex64).ravel()

    def functions(z):
        names = ("sqrt", "rsqrt", "log", "log1p", "asin", "acos", "acosh", "asinh", "atanh", "atan")
        return [getattr(lax, name)(z) for name in names]

    for got, wanted in zip(insitu.jit(functions)(z), jax.jit(functions)(z)):
        assert_close(np.asarray(got), np.asarray(wanted))


def test_a_program_of_jax():
    jax = tools.require_module("jax")
    jnp, weights = jax.numpy, normal(40, 33)

    def model(a, image, kernel):
        def step(i, z):
            return z.at[i].set(z[i + 1] * 2j + z[jnp.array([3, 0, 1])].sum(0))

        z = jax.lax.fori_loop(0, 4, step, a @ weights)
        factor = jnp.linalg.cholesky(a @ a.conj().T + jnp.eye(5))
        gradient = jax.grad(lambda v: jnp.abs(v * v.conj() + 1j).sum())(a)
        convolved = jax.lax.conv(image, kernel, (1, 1), "SAME")
        return z.T[::-1], jnp.cumsum(z, 1), jnp.sort(a[0]), a.max(), factor, gradient, convolved

    arguments = normal(5, 40), normal(1, 3, 8, 8), normal(4, 3, 3, 3)
    for got, wanted in zip(insitu.jit(model)(*arguments), jax.jit(model)(*arguments)):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-3)
