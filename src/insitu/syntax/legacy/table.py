"""Every older op name and form that is read. Names of the standard dialect lack `std.`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import ir
from ...ir import AffineMap, Builder, Constraint, Derived, OpDef, Operation, Prop, Type
from ...ir.views import dialect_of
from ..format import Directive
from ..parser import Parser
from ..state import OpState
from . import readers
from .repairs import converted, expand_shape, passing_through

Upgrade = Callable[[Builder, Operation], Operation]

# The dialect to which these ops of the standard dialect moved, keeping their names.
_MOVED = {
    "func": "func call call_indirect return",
    "cf": "br cond_br assert switch",
    "arith": "addi subi muli addf subf mulf divf remf negf cmpi cmpf select trunci index_cast "
    "sitofp uitofp fptosi fptoui bitcast maxsi maxui minsi minui",
    "math": "absf atan atan2 copysign cos sin tanh exp exp2 log log2 log10 log1p powf rsqrt sqrt",
    "memref": "alloc alloca dealloc load store view subview prefetch transpose assume_alignment "
    "atomic_rmw generic_atomic_rmw atomic_yield dma_start dma_wait",
}
RENAMED = {name: f"{to}.{name}" for to, names in _MOVED.items() for name in names.split()} | {
    "module": "builtin.module",
    "builtin.func": "func.func",
    "mhlo.dynamic-slice": "mhlo.dynamic_slice",
    "mhlo.dynamic-update-slice": "mhlo.dynamic_update_slice",
    "and": "arith.andi",
    "or": "arith.ori",
    "xor": "arith.xori",
    "divi_signed": "arith.divsi",
    "divi_unsigned": "arith.divui",
    "remi_signed": "arith.remsi",
    "remi_unsigned": "arith.remui",
    "ceildivi_signed": "arith.ceildivsi",
    "floordivi_signed": "arith.floordivsi",
    "shift_left": "arith.shli",
    "shift_right_signed": "arith.shrsi",
    "shift_right_unsigned": "arith.shrui",
    "sexti": "arith.extsi",
    "zexti": "arith.extui",
    "fpext": "arith.extf",
    "fptrunc": "arith.truncf",
    "maxf": "arith.maximumf",
    "minf": "arith.minimumf",
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
    "ceilf": "math.ceil",
    "floorf": "math.floor",
    "fmaf": "math.fma",
    "math.abs": "math.absf",
    "arith.addui_carry": "arith.addui_extended",
    "global_memref": "memref.global",
    "get_global_memref": "memref.get_global",
    "memref_cast": "memref.cast",
    "memref_reshape": "memref.reshape",
    "memref_reinterpret_cast": "memref.reinterpret_cast",
    "extract_element": "tensor.extract",
    "tensor_cast": "tensor.cast",
    "tensor_from_elements": "tensor.from_elements",
    "dynamic_tensor_from_elements": "tensor.generate",
    "yield": "tensor.yield",
    "subtensor": "tensor.extract_slice",
    "subtensor_insert": "tensor.insert_slice",
    "linalg.pad_tensor": "tensor.pad",
    "linalg.tensor_collapse_shape": "tensor.collapse_shape",
    "linalg.collapse_shape": "memref.collapse_shape",
    "memref.clone": "bufferization.clone",
    "tensor.pack": "linalg.pack",
    "tensor.unpack": "linalg.unpack",
    "linalg.matmul_unsigned": "linalg.matmul",
}

# The properties that an old name stands for.
IMPLIED: dict[str, dict[str, Any]] = {"linalg.matmul_unsigned": {"cast": "cast_unsigned"}}
for _name, _operands in {
    "matmul_transpose_a": ("km", "kn", "mn"),
    "matmul_transpose_b": ("mk", "nk", "mn"),
    "batch_matmul_transpose_a": ("bkm", "bkn", "bmn"),
    "batch_matmul_transpose_b": ("bmk", "bnk", "bmn"),
}.items():
    _loops = f"{_operands[-1]}k"
    RENAMED[f"linalg.{_name}"] = f"linalg.{_name.partition('_transpose')[0]}"
    _maps = (AffineMap.projection(len(_loops), map(_loops.index, axes)) for axes in _operands)
    IMPLIED[f"linalg.{_name}"] = {"indexing_maps": tuple(_maps)}

RETIRED: dict[str, OpDef] = {}
EARLIER_FORMS: dict[str, OpDef] = {}
UPGRADES: dict[OpDef, Upgrade] = {}


def _declare(retired: str, upgrade: Upgrade, current: str = "", **fields: Any) -> None:
    """`retired` names ops that are gone, and `current` those that are now written otherwise."""
    for names, table in ((retired, RETIRED), (current, EARLIER_FORMS)):
        for name in names.split():
            table[name] = OpDef(name, **fields)
            UPGRADES[table[name]] = upgrade


def _of(description: str, *classes: type[Type]) -> Constraint:
    return Constraint(description, lambda type: isinstance(type, classes))


def _reader(parse: Callable[[Parser, OpState], None]) -> Directive:
    return Directive(parse, lambda printer, op: "")


def _declare_reader(
    retired: str, parse: Callable[[Parser, OpState], None], current: str = ""
) -> None:
    """For a custom form that `parse` reads straight into one of today's ops."""

    def refuse(builder: Builder, op: Operation) -> Operation:
        raise op.error("is retired, and is read in custom form only")

    _declare(retired, refuse, current, format=[_reader(parse)])


def _to(name: str, for_tensors: str | None = None) -> Upgrade:
    """An op with the same operands, results and properties."""

    def upgrade(builder: Builder, op: Operation) -> Operation:
        types = [value.type for value in (*op.operands, *op.results)]
        on_tensors = any(isinstance(type, ir.BaseTensorType) for type in types)
        chosen = for_tensors if for_tensors and on_tensors else name
        return builder.op(chosen, op.operands, types[len(op.operands) :], **op.props)

    return upgrade


_ANY = _of("any type", Type)
_SHAPED = _of("shaped", ir.ShapedType)
_TENSOR = _of("tensor", ir.BaseTensorType)
_MEMREF = _of("memref", ir.BaseMemRefType)
_VECTOR = _of("vector", ir.VectorType)
_RANKED = _of("ranked tensor or memref", ir.TensorType, ir.MemRefType)
_INDEX = _of("index", ir.IndexType)._replace(only=ir.INDEX)
_ATTRIBUTE = Prop("attribute", lambda value: value, lambda value: value)
_FLAG = Prop("unit attribute", lambda _: True, lambda _: ir.UNIT, lambda _: True).optional()


def _element_of(name: str) -> Derived:
    return Derived((name,), lambda type: type.element)


# The standard dialect's ops that were split by type.


def _parse_constant(parser: Parser, state: OpState) -> None:
    value = state.props["value"] = parser.attribute()
    if isinstance(value, ir.TypedAttr):
        state.types["result"] = [value.type]
    else:
        parser.expect(":")
        state.types["result"] = [parser.type()]


def _constant(builder: Builder, op: Operation) -> Operation:
    value, types = op.props["value"], [op.result.type]
    if isinstance(value, ir.SymbolRefAttr) and len(value.path) == 1:
        return builder.op("func.constant", (), types, value=value.path[0])
    if not isinstance(value, ir.TypedAttr):
        raise op.error("requires a 'value' that is a number, elements or a function")
    return builder.op("arith.constant", (), types, value=value)


_declare(
    "constant",
    _constant,
    "constant",  # In a function, it is first taken for `func.constant`.
    results={"result": _ANY},
    props={"value": _ATTRIBUTE},
    format=["attrs", _reader(_parse_constant)],
)
_declare(
    "dim",
    _to("memref.dim", "tensor.dim"),
    operands={"source": _SHAPED, "index": _INDEX},
    results={"result": _INDEX},
    format="$source , $index attrs : type($source)",
)
_declare(
    "rank",
    _to("memref.rank", "tensor.rank"),
    operands={"source": _SHAPED},
    results={"result": _INDEX},
    format="$source attrs : type($source)",
)
_declare(
    "splat vector.splat",
    _to("vector.broadcast", "tensor.splat"),
    operands={"input": _ANY},
    results={"result": _SHAPED},
    types={"input": _element_of("result")},
    format="$input attrs : type($result)",
)


# The boundary between tensors and buffers.


def _tensor_of(memref: Type) -> Type:
    if isinstance(memref, ir.MemRefType):
        return ir.TensorType(memref.shape, memref.element)
    return ir.UnrankedTensorType(memref.element)


def _parse_buffer_type(parser: Parser, state: OpState) -> None:
    """Either `tensor to memref`, or just the memref."""
    tensor = memref = parser.type()
    if parser.accept("to"):
        memref = parser.type()
    state.types.update(tensor=[_tensor_of(memref) if tensor is memref else tensor], memref=[memref])


_SAME_SHAPE = {"tensor": Derived(("memref",), _tensor_of)}
_declare(
    "tensor_load memref.tensor_load",
    _to("bufferization.to_tensor"),
    "bufferization.to_tensor",
    operands={"memref": _MEMREF},
    results={"tensor": _TENSOR},
    props={"restrict": _FLAG, "writable": _FLAG},
    types=_SAME_SHAPE,
    format="$memref [[ restrict $restrict^ ]] [[ writable $writable^ ]] attrs : type($memref)",
)
_declare(
    "tensor_to_memref memref.buffer_cast memref.bufferize_cast bufferization.to_memref",
    _to("bufferization.to_buffer"),
    operands={"tensor": _TENSOR},
    results={"memref": _MEMREF},
    props={"read_only": _FLAG},
    format=["$tensor [[ read_only $read_only^ ]] attrs :", _reader(_parse_buffer_type)],
)
_declare(
    "tensor_store memref.tensor_store",
    lambda builder, op: builder.op(
        "bufferization.materialize_in_destination", op.operands, (), writable=True
    ),
    operands={"tensor": _TENSOR, "memref": _MEMREF},
    types=_SAME_SHAPE,
    format="$tensor , $memref attrs : type($memref)",
)


# Tensors and linalg.


def _parse_sizes(parser: Parser, state: OpState) -> None:
    start = parser.start
    sizes = parser.delimited(
        "[", lambda: parser.operand() if parser.at_operand() else parser.size()
    )
    state.operands["sizes"] = [size for size in sizes if isinstance(size, tuple)]
    parser.attr_dict(state)
    parser.expect(":")
    type = parser.type()
    state.types["result"] = [type]
    shape = tuple(None if isinstance(size, tuple) else size for size in sizes)
    if ir.is_unranked(type) or type.shape != shape:
        raise parser.error(f"these are not the sizes of '{type}'", start)


def _empty(builder: Builder, op: Operation) -> Operation:
    op.attrs.pop("static_sizes", None)
    return builder.op("tensor.empty", op.operands, [op.result.type])


def _fill(builder: Builder, op: Operation) -> Operation:
    """The value and the destination changed places in 2021."""
    value, output = sorted(op.operands, key=lambda operand: _RANKED.accepts(operand.type))
    value = converted(builder, value, output.type.element)
    return passing_through(builder, "linalg.fill", value, output, [r.type for r in op.results])


_declare(
    "linalg.init_tensor",
    _empty,
    operands={"sizes": _INDEX._replace(arity="variadic")},
    results={"result": _TENSOR},
    format=[_reader(_parse_sizes)],
)
_RESHAPING: dict[str, Any] = {
    "operands": {"src": _RANKED},
    "results": {"result": _RANKED},
    "props": {"reassociation": _ATTRIBUTE._replace(decode=readers.reassociation)},
    "format": "$src $reassociation attrs : type($src) into type($result)",
}
_EXPANSIONS = "tensor.expand_shape memref.expand_shape"
_declare("linalg.tensor_expand_shape linalg.expand_shape", expand_shape, _EXPANSIONS, **_RESHAPING)
_declare(
    "",
    _fill,
    "linalg.fill",
    operands={"first": _ANY, "second": _ANY},
    results={"result": _TENSOR._replace(arity="optional")},
    format="( $first , $second ) attrs : type($first) , type($second) [[ -> type($result)^ ]]",
)
_declare(
    "",
    lambda builder, op: passing_through(builder, "linalg.copy", op.operands[0], op.operands[1], []),
    "linalg.copy",
    operands={"input": _MEMREF, "output": _MEMREF},
    format="( $input , $output ) : type($input) , type($output)",
)


def _reshape(builder: Builder, op: Operation) -> Operation:
    source, type = op.operands[0], op.result.type
    if type.rank > source.type.rank:
        return expand_shape(builder, op)
    return builder.op(f"{dialect_of(type)}.collapse_shape", [source], [type], **op.props)


_declare("linalg.reshape linalg.tensor_reshape", _reshape, **_RESHAPING)
_declare_reader("linalg.elemwise_unary linalg.elemwise_binary", readers.elementwise)
_declare_reader("linalg.indexed_generic", readers.indexed_generic)
_declare_reader("", readers.single_reduction, "scf.reduce")


# Vectors.


def _element_access(name: str) -> Upgrade:
    def upgrade(builder: Builder, op: Operation) -> Operation:
        position = [converted(builder, value, ir.INDEX) for value in op.group("position")]
        if op.operand("vector").type.rank != len(position):
            raise op.error("takes a 1-D vector and a position, or a 0-D vector and none")
        operands = [*op.operands[: op.span("position").start], *position]
        return builder.op(name, operands, [op.result.type], static_position=(None,) * len(position))

    return upgrade


def _step(builder: Builder, op: Operation) -> Operation:
    steps = builder.value("vector.step", (), op.result.type.with_element(ir.INDEX))
    return builder.op("arith.index_cast", [steps], [op.result.type])


_POSITION = _of("integer or index", ir.IntegerType, ir.IndexType)._replace(arity="optional")
_AT_POSITION = "$vector [ [[ $position^ : type($position) ]] ] attrs : type($vector)"
_declare(
    "vector.extractelement",
    _element_access("vector.extract"),
    operands={"vector": _VECTOR, "position": _POSITION},
    results={"result": _ANY},
    types={"result": _element_of("vector")},
    format=_AT_POSITION,
)
_declare(
    "vector.insertelement",
    _element_access("vector.insert"),
    operands={"source": _ANY, "vector": _VECTOR, "position": _POSITION},
    results={"result": _VECTOR},
    types={"source": _element_of("vector"), "result": "vector"},
    format=f"$source , {_AT_POSITION}",
)
_declare(
    "llvm.intr.stepvector llvm.intr.experimental.stepvector",
    _step,
    results={"result": _VECTOR},
    format="attrs : type($result)",
)
_declare_reader("", readers.vector_extract, "vector.extract")
_declare_reader("", readers.vector_reduction, "vector.reduction")
