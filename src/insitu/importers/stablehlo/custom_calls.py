"""The custom calls that need no outside code: annotations, checks, and some of JAX's math."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce

from ... import ir
from ...dialects import func, tensor
from ...dialects.common.slices import Index
from ...dialects.complex import is_complex, part_of
from ...dialects.insitu import CALLBACK, FAILURE
from ...dialects.stablehlo import check, declaring
from ...dialects.stablehlo.check import common_shape
from ...dialects.stablehlo.elementwise import tensor_of
from ...ir import Builder, Operation, Region, StringAttr, Value
from ...ir.symbols import lookup, nearest_table
from .arithmetic import FUNCTIONS
from .conversion import Site, rule
from .dynamic_calls import called_function
from .emitting import compute, element_at, only_if, repeat, whole
from .requirements import require_one_shape
from .scalars import Scalar, typed
from .shapes import listed_indices
from .sorting import by_comparator, sort_along
from .types import change_type, held_as

_MOST_ULPS = 3
_TOLERANCE = 1e-3

_ANNOTATIONS = (
    "LayoutConstraint",
    "Sharding",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
)


def _equal(x: Scalar, y: Scalar) -> Scalar:
    return x.equals(y) | (x.is_nan() & y.is_nan())


def _close(x: Scalar, y: Scalar) -> Scalar:
    """At most `_MOST_ULPS` floats apart. The zeros count as one; an infinity is far from all."""
    left, right = ((v < 0).select(-abs(v).signed(), abs(v).signed()) for v in (x, y))
    distance = (left.maximum(right) - left.minimum(right)).unsigned()
    return _equal(x, y) | ((distance <= _MOST_ULPS) & (abs(x) < math.inf) & (abs(y) < math.inf))


def _almost_equal(x: Scalar, y: Scalar) -> Scalar:
    return _equal(x, y) | (abs(x.to(ir.F64) - y.to(ir.F64)) <= _TOLERANCE)


_CHECKS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "check.expect_eq": _equal,
    "check.expect_close": _close,
    "check.expect_almost_eq": _almost_equal,
}


def _fail(builder: Builder, op: Operation, stem: str, message: str, shown: list[Scalar]) -> None:
    """Call a function that ends the run with `message`, whose `{}` stand for `shown`."""
    words = [(x.unsigned() if x.kind == "f" else x).to(ir.I64).value for x in shown]
    lanes = builder.value("vector.from_elements", [words], ir.VectorType([len(words)], ir.I64))
    text = StringAttr(message.format(*(f"{{{x.type}}}" for x in shown)))
    _call_host(builder, op, f"{stem}.failed", FAILURE, text, [lanes])


def _call_host(
    builder: Builder, op: Operation, name: str, mark: str, text: StringAttr, operands: list[Value]
) -> None:
    """Call a function without a body, whose attribute `mark` tells the runner what to do."""
    module, type = nearest_table(op), ir.FunctionType([value.type for value in operands], [])
    assert module is not None
    while (function := lookup(op, name)) is not None:
        if function.attrs.get(mark) is text and func.signature(function) is type:
            break
        name += "_"
    if function is None:
        function = Builder(module.body, None, op.loc).op(
            "func.func",
            regions=[Region()],
            sym_name=name,
            sym_visibility="private",
            function_type=type,
        )
        function.attrs[mark] = text
        read_only: dict[str, ir.Attribute] = {"bufferization.access": StringAttr("read")}
        inputs = [(t, read_only if isinstance(t, ir.TensorType) else {}) for t in type.inputs]
        func.set_signature(function, inputs, [])
    builder.op("func.call", [operands], [], callee=name)


def _callback(site: Site) -> list[Value]:
    """What `insitu.jit` makes of `jax.debug.print`."""
    op, builder, key = site.op, site.builder, site.op.attrs.get("backend_config")
    if op.results or not isinstance(key, StringAttr):
        raise op.error(f"needs a key as its 'backend_config', and no result, for @{CALLBACK}")
    arrays = [
        change_type(builder, x, ir.TensorType(x.type.shape, x.type.element)) for x in site.operands
    ]
    _call_host(builder, op, f"callback.{key.value}", CALLBACK, key, arrays)
    return []


def _check(target: str, site: Site) -> list[Value]:
    op, types = site.op, [value.type for value in site.op.operands]
    if not len(types) == len(site.operands) == 2 or op.results or not check.compatible(*types):
        raise op.error(f"needs two tensors of one type, and no result, for @{target}")
    type = types[0]
    agree = _CHECKS[target] if isinstance(part_of(type.element), ir.FloatType) else Scalar.equals
    index, number = ", ".join(["{}"] * type.rank), "({}, {})" if is_complex(type) else "{}"
    message = f"{target} failed at index [{index}]: got {number}, expected {number}"

    def compare(builder: Builder, point: list[Value], _: list[Value]) -> Sequence[Value]:
        elements = [element_at(builder, value, point) for value in site.operands]
        pair = typed(builder, elements, op.operands)
        got, expected = (x.parts if x.kind == "c" else [x] for x in pair)

        def report(inner: Builder) -> list[Value]:
            shown = [Scalar(inner, index) for index in point]
            shown += [Scalar(inner, x.value, x.type) for x in (*got, *expected)]
            _fail(inner, op, f"{target}.{type.rank}d.{type.element}", message, shown)
            return []

        return only_if(builder, [~reduce(Scalar.__and__, map(agree, got, expected))], [], report)

    require_one_shape(site.builder, site.operands, "the tensors that are compared")
    if 0 not in type.shape:
        repeat(site.builder, tensor.sizes(site.builder, site.operands[0]), [], compare)
    return []


def _assert_shape(site: Site) -> list[Value]:
    """What `jax.export` puts in front of a program with symbolic sizes."""
    if site.op.results or not site.operands or site.operands[0].type is not ir.I1:
        raise site.op.error("needs a condition first, and no result, for @shape_assertion")
    message = site.op.attrs.get("error_message")
    text = message.value if isinstance(message, StringAttr) else "a shape is not as required"
    # A message is a constant, so the places for the sizes go, as in "args[0].shape[0] (= {0})".
    text = re.sub(r" \(= \{\d+\}\)|( =)? \{\d+\}", "", text)
    site.builder.op("cf.assert", site.operands[:1], msg=text)
    return []


def _comparator(op: Operation, inputs: Sequence[Value]) -> tuple[Operation, ir.FunctionType]:
    function = called_function(op)
    pairs = check.scalar_types(value for value in inputs for _ in "ab")
    type = ir.FunctionType(pairs, [declaring.PREDICATE])
    lowered = ir.FunctionType(map(held_as, type.inputs), [ir.I1])  # It may be lowered already.
    op.require(func.signature(function) in (type, lowered), f"needs a comparator of type '{type}'")
    return function, type


def _takes_largest(comparator: Operation) -> bool:
    tests = (
        op.props.get("comparison_direction") or op.props.get("predicate")
        for op in comparator.walk()
    )
    return any(test in ("GT", "ogt") for test in tests)


def _approximate_top_k(site: Site) -> list[Value]:
    """Exactly. The operands are the tensors, an initial value for each, and a symbolic k."""
    op, inputs = site.op, site.op.operands[: len(site.op.results)]
    config = op.attrs.get("mhlo.backend_config")
    given = dict(config.items).get("reduction_dim") if isinstance(config, ir.DictAttr) else None
    are_tensors = all(declaring.TENSOR.accepts(value.type) for value in (*inputs, *op.results))
    if not (isinstance(given, ir.IntegerAttr) and inputs and are_tensors):
        raise op.error("needs tensors and a 'reduction_dim' for @ApproxTopK")
    axis, shape = given.value, list(common_shape(op, inputs))
    check.distinct_axes(op, "'reduction_dim'", [axis], min(len(shape), site.type.rank))
    size, shape[axis] = shape[axis], site.type.shape[axis]
    check.has_types(
        op, "the results", op.results, [value.type.with_shape(shape) for value in inputs]
    )
    count: Index | None = shape[axis]
    if count is None:
        given_k = op.operands[2 * len(inputs) : 2 * len(inputs) + 1]
        is_given = (
            given_k and declaring.INTEGERS.accepts(given_k[0].type) and not given_k[0].type.rank
        )
        op.require(is_given, "needs the number of elements to take")
        (count,) = listed_indices(site, 2 * len(inputs))
    op.require(size is None or (shape[axis] or 0) <= size, "takes more elements than there are")
    comparator, type = _comparator(op, inputs)
    precedes = by_comparator(lambda b, xs: site.conversion.call(b, comparator, type, xs).results)
    sources = site.operands[: len(inputs)]
    if not any(result.uses for result in op.results[1:]):  # Then ties do not show.
        return sort_along(site, sources, axis, precedes, count)
    if shape[axis] == 1:  # XLA reduces, and keeps the last of equals.
        return sort_along(site, sources, axis, lambda b, x, y: ~precedes(b, y, x), count)
    # It has a stable kernel for the largest few f32 along an outer axis. Otherwise it sorts.
    fits = inputs[0].type.element is ir.F32 and axis in (0, len(shape) - 1)
    is_stable = fits and (size is None or size != shape[axis]) and _takes_largest(comparator)
    return sort_along(site, sources, axis, precedes, count, is_stable)


def _annotation(site: Site) -> list[Value]:
    op = site.op
    check.has_types(op, "the results", op.results, [value.type for value in op.operands])
    return site.operands


def _sink(site: Site) -> list[Value]:
    """It only keeps its operands alive."""
    check.has_types(site.op, "the results", site.op.results, [])
    return []


def _digamma(x: Scalar) -> Scalar:
    """JAX's has a signed pole at 0, where CHLO's has NaN."""
    return x.equals(0).select(-1 / x, FUNCTIONS["digamma"](x))


def _function(function: Callable[[Scalar], Scalar], site: Site) -> list[Value]:
    """With symbolic sizes, the result's shape follows the operand."""
    op, given = site.op, site.op.operands[:1]
    op.require(given and tensor_of("f").accepts(given[0].type), "needs a tensor of floats")
    check.has_types(op, "the results", op.results, [given[0].type])

    def body(builder: Builder, elements: list[Value]) -> Value:
        return function(*typed(builder, elements, given)).value

    builder, x = site.builder, site.operands[0]
    return [compute(builder, tensor.sizes(builder, x), site.type.element, [whole(x)], body)]


_TARGETS: dict[str, Callable[[Site], list[Value]]] = {
    **dict.fromkeys(_ANNOTATIONS, _annotation),
    **{target: partial(_check, target) for target in _CHECKS},
    **dict.fromkeys(("ApproxTopK", "stablehlo.dynamic_approx_top_k"), _approximate_top_k),
    "cpu_digamma_ffi": partial(_function, _digamma),
    "cpu_lgamma_ffi": partial(_function, FUNCTIONS["lgamma"]),
    CALLBACK: _callback,
    "dce_sink": _sink,
    "shape_assertion": _assert_shape,
}


def is_supported(target: str) -> bool:
    return target in _TARGETS


@rule("custom_call", dynamic=True, effects=True)
def _custom_call(site: Site) -> list[Value]:
    op, target = site.op, site.props["call_target_name"]
    if is_supported(target):
        return _TARGETS[target](site)
    if "python" in target and target.endswith("_callback"):
        raise op.error(
            f"calls back into Python (@{target}), which is supported only for jax.debug.print and "
            "jax.debug.callback, under insitu.jit; call the Python function outside the program"
        )
    raise op.error(
        f"calls @{target}, and foreign custom calls are not supported: "
        "their code belongs to the framework"
    )
