"""The scalar bodies of named ops. Each is worked out once for its element types, then stamped."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ... import ir
from ...errors import Location
from ...ir import Block, Builder, Operation, Type, Value
from ..complex import COMPLEX, COUNTERPARTS
from .named import ARITIES, NAMED, UNARY

# The op for floats, for integers and for booleans.
_BINARY = {
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", None),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi", None),
    "div_unsigned": (None, "arith.divui", None),
    "max_signed": ("arith.maximumf", "arith.maxsi", "arith.maxsi"),
    "min_signed": ("arith.minimumf", "arith.minsi", "arith.minsi"),
    "max_unsigned": (None, "arith.maxui", None),
    "min_unsigned": (None, "arith.minui", None),
    "powf": ("math.powf", None, None),
}
_UNARY_OPS = {"abs": "math.absf", "negf": "arith.negf"}
_FIXED_FUNCTIONS = {
    "linalg.contract": ("product", 2),
    "linalg.transpose": ("identity", 1),
    "linalg.broadcast": ("identity", 1),
}


class _Scalars:
    """Emits arithmetic that fits the types at hand, or raises ValueError."""

    def __init__(self, block: Block, unsigned: bool) -> None:
        self.builder = Builder(block)
        self.unsigned = unsigned

    def constant(self, value: ir.IntegerAttr | ir.FloatAttr) -> Value:
        return self.builder.value("arith.constant", (), value.type, value=value)

    def convert(self, value: Value, type: Type) -> Value:
        if value.type is type:
            return value
        if isinstance(type, ir.ComplexType) and isinstance(type.part, ir.FloatType):
            parts = [self.convert(part, type.part) for part in self._parts(value, type.part)]
            return self.builder.value("complex.create", parts, type)
        return self.builder.value(f"arith.{self._conversion(value.type, type)}", [value], type)

    def _parts(self, value: Value, part: Type) -> list[Value]:
        if COMPLEX.accepts(value.type):
            return [self.builder.value(name, [value]) for name in ("complex.re", "complex.im")]
        return [value, self.constant(ir.FloatAttr(0.0, part))]

    def _conversion(self, source: Type, target: Type) -> str:
        sign = "ui" if self.unsigned else "si"
        if source is ir.INDEX and isinstance(target, ir.IntegerType):
            return "index_cast"
        if all(isinstance(type, ir.IntegerType | ir.FloatType) for type in (source, target)):
            is_float = isinstance(source, ir.FloatType)
            if is_float != isinstance(target, ir.FloatType):
                return f"fpto{sign}" if is_float else f"{sign}tofp"
            if ir.bit_width(source) < ir.bit_width(target):
                return "extf" if is_float else f"ext{sign}"
            if ir.bit_width(source) > ir.bit_width(target):
                return "truncf" if is_float else "trunci"
        raise ValueError(f"cannot convert '{source}' to '{target}'")

    def unary(self, function: str, value: Value) -> Value:
        type = value.type
        if not isinstance(type, ir.FloatType):
            raise ValueError(f"cannot apply '{function}' to '{type}'")
        if function == "reciprocal":
            return self.binary("div", self.constant(ir.FloatAttr(1.0, type)), value)
        if function == "square":
            return self.binary("mul", value, value)
        return self.builder.value(_UNARY_OPS.get(function, f"math.{function}"), [value], type)

    def binary(self, function: str, left: Value, right: Value) -> Value:
        type, name = left.type, None
        if type is right.type and isinstance(type, ir.FloatType | ir.IntegerType):
            name = _BINARY[function][
                0 if isinstance(type, ir.FloatType) else 2 if type is ir.I1 else 1
            ]
        elif type is right.type and COMPLEX.accepts(type):
            name = COUNTERPARTS.get(_BINARY[function][0] or "")
        if name is None:
            raise ValueError(f"cannot apply '{function}' to '{type}' and '{right.type}'")
        return self.builder.value(name, [left, right], type)


def _product(emit: _Scalars, left: Value, right: Value, total: Value) -> Value:
    factors = [emit.convert(value, total.type) for value in (left, right)]
    return emit.binary("add", total, emit.binary("mul", *factors))


def _quantized(emit: _Scalars, *args: Value) -> Value:
    left, right, left_zero, right_zero, total = args
    factors = [
        emit.binary("sub", emit.convert(value, total.type), emit.convert(zero, total.type))
        for value, zero in ((left, left_zero), (right, right_zero))
    ]
    return emit.binary("add", total, emit.binary("mul", *factors))


def _random(emit: _Scalars, low: Value, high: Value, seed: Value, out: Value) -> Value:
    """Two steps of a linear congruential generator, one for each index, scaled to the range."""

    def number(value: int, type: Type) -> Value:
        return emit.convert(emit.constant(ir.IntegerAttr(value, ir.I64)), type)

    def index(axis: int) -> Value:
        return emit.convert(emit.builder.value("linalg.index", (), ir.INDEX, dim=axis), ir.I32)

    def step(position: Value, state: Value) -> Value:
        mixed = emit.binary("add", position, state)
        scaled = emit.binary("mul", mixed, number(1103515245, ir.I32))
        return emit.binary("add", scaled, number(12345, ir.I32))

    shift, column, row = number(2**31 - 1, ir.F64), index(1), index(0)
    drawn = emit.binary("add", shift, emit.convert(step(column, step(row, seed)), ir.F64))
    span = emit.binary("sub", high, low)
    scale = emit.binary("mul", span, emit.constant(ir.FloatAttr(2.3283064e-10, ir.F64)))
    return emit.convert(emit.binary("add", emit.binary("mul", drawn, scale), low), out.type)


_COMPOUND: dict[str, Callable[..., Value]] = {
    "identity": lambda emit, *args: args[0],
    "convert": lambda emit, *args: emit.convert(args[0], args[1].type),
    "select": lambda emit, *args: emit.builder.value("arith.select", args[:3], args[1].type),
    "product": _product,
    "quantized": _quantized,
    "random": _random,
}


def _compute(emit: _Scalars, function: str, args: Sequence[Value]) -> Value:
    if function in _COMPOUND:
        return _COMPOUND[function](emit, *args)
    if function in UNARY:
        return emit.unary(function, args[0])
    if function in _BINARY:
        return emit.binary(function, args[0], args[1])
    value, _, total = args
    return emit.binary(function.removeprefix("pool_"), total, emit.convert(value, total.type))


class _Step(NamedTuple):
    definition: ir.OpDef
    operands: tuple[int, ...]  # Positions among the arguments, then the results so far.
    types: tuple[Type, ...]
    props: dict[str, Any]


def _steps(block: Block) -> list[_Step]:
    """A value from outside the block has position -1."""
    positions = {arg: arg.index for arg in block.args}
    steps = []
    for op in block.ops:
        operands = tuple([positions.get(value, -1) for value in op.operands])
        types = tuple([result.type for result in op.results])
        steps.append(_Step(op.definition, operands, types, op.props))
        for result in op.results:
            positions[result] = len(positions)
    return steps


@lru_cache(maxsize=1024)
def _recipe(function: str, unsigned: bool, elements: tuple[Type, ...]) -> list[_Step]:
    block = Block(elements)
    emit = _Scalars(block, unsigned)
    emit.builder.op("linalg.yield", [_compute(emit, function, block.args)])
    return _steps(block)


def element_type(type: Type) -> Type:
    """What the body sees of an operand. A vector counts as a scalar."""
    return type.element if isinstance(type, ir.TensorType | ir.MemRefType) else type


def function_of(name: str, props: Mapping[str, Any]) -> tuple[str, int]:
    """What a named op computes, and from how many inputs."""
    if name == "linalg.elementwise":
        return props["kind"], ARITIES[props["kind"]]
    return NAMED[name][:2] if name in NAMED else _FIXED_FUNCTIONS[name]


def _usual_steps(name: str, props: Mapping[str, Any], elements: tuple[Type, ...]) -> list[_Step]:
    function, count = function_of(name, props)
    if len(elements) != count + 1:
        raise ValueError(f"expects {count} inputs and 1 output, but has {len(elements)} operands")
    unsigned = props.get("cast") == "cast_unsigned" or function.endswith("_unsigned")
    return _recipe(function, unsigned, elements)


def named_body(
    name: str, props: Mapping[str, Any], types: Sequence[Type], loc: Location | None
) -> ir.Region:
    """The body for operands of `types`. Raises ValueError if they admit none."""
    elements = tuple(map(element_type, types))
    block = Block(elements)
    values = list(block.args)
    for definition, operands, result_types, step_props in _usual_steps(name, props, elements):
        op = Operation(
            definition, [values[i] for i in operands], result_types, step_props.copy(), loc
        )
        block.insert(op)
        values += op.results
    return ir.Region([block])


def has_usual_body(op: Operation) -> bool:
    """Whether the body is the one that the op's name gives. The generic form may hold any."""
    try:
        usual = _usual_steps(op.name, op.props, tuple([arg.type for arg in op.body.args]))
    except ValueError:
        return False
    return _steps(op.body) == usual
