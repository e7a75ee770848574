"""The custom calls that need no outside code: annotations, assertions and checks of results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ... import ir
from ...dialects import tensor
from ...dialects.insitu import FAILURE
from ...dialects.stablehlo.declaring import check_types, compatible
from ...ir import Builder, Operation, Region, StringAttr, Value
from ...ir.symbols import lookup, nearest_table
from .building import element_at, only_if, repeat
from .conversion import Site, rule
from .scalars import Scalar, typed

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
    type = ir.VectorType([len(words)], ir.I64)
    name, module = f"{stem}.failed", nearest_table(op)
    assert module is not None
    text = StringAttr(message.format(*(f"{{{x.type}}}" for x in shown)))
    while (function := lookup(op, name)) is not None and function.attrs.get(FAILURE) is not text:
        name += "_"
    if function is None:
        function = Builder(module.body, None, op.loc).op(
            "func.func",
            regions=[Region()],
            sym_name=name,
            sym_visibility="private",
            function_type=ir.FunctionType([type], []),
        )
        function.attrs[FAILURE] = text
    builder.op("func.call", [builder.value("vector.from_elements", [words], type)], [], callee=name)


def _check(site: Site, target: str) -> None:
    op, types = site.op, [value.type for value in site.op.operands]
    if len(types) != 2 or op.results or not compatible(*types) or len(site.operands) != 2:
        raise op.error(f"needs two tensors of one type, and no result, for @{target}")
    type = types[0]
    agree = _CHECKS[target] if isinstance(type.element, ir.FloatType) else Scalar.equals
    message = f"{target} failed at index [{', '.join(['{}'] * type.rank)}]: got {{}}, expected {{}}"

    def compare(builder: Builder, point: list[Value], _: list[Value]) -> Sequence[Value]:
        elements = [element_at(builder, value, point) for value in site.operands]

        def report(inner: Builder) -> list[Value]:
            shown = [Scalar(inner, index) for index in point] + typed(inner, elements, op.operands)
            _fail(inner, op, f"{target}.{type.rank}d.{type.element}", message, shown)
            return []

        return only_if(builder, [~agree(*typed(builder, elements, op.operands))], [], report)

    if 0 not in type.shape:
        repeat(site.builder, tensor.sizes(site.builder, site.operands[0]), [], compare)


def _assert_shape(site: Site) -> None:
    """What `jax.export` puts in front of a program with symbolic sizes."""
    if site.op.results or not site.operands or site.operands[0].type is not ir.I1:
        raise site.op.error("needs a condition first, and no result, for @shape_assertion")
    message = site.op.attrs.get("error_message")
    text = message.value if isinstance(message, StringAttr) else "a shape is not as required"
    site.builder.op("cf.assert", site.operands[:1], msg=text)


@rule("custom_call", dynamic=True, effects=True)
def _custom_call(site: Site) -> list[Value]:
    op, target = site.op, site.props["call_target_name"]
    if target in _ANNOTATIONS:
        check_types(op, "the results", op.results, [value.type for value in op.operands])
        return site.operands
    if target in _CHECKS:
        _check(site, target)
    elif target == "shape_assertion":
        _assert_shape(site)
    else:
        raise op.error(
            f"calls @{target}, and foreign custom calls are not supported: "
            "their code belongs to the framework"
        )
    return []
