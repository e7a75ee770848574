"""Reads older custom forms straight into today's ops."""

from __future__ import annotations

from typing import Any

from ... import ir
from ...ir import AffineMap, Attribute, Builder, DialectAttr
from ...ir.definition import definition_of
from ..parser import Parser
from ..state import OpState


def _become(state: OpState, name: str) -> None:
    state.definition = definition_of(name)
    state.props = state.definition.defaults.copy()


def reassociation(value: Attribute) -> Any:
    """Each group was once an affine map that lists its dimensions."""

    def listed(group: Attribute) -> Attribute:
        if not isinstance(group, AffineMap) or any(r.kind != "dim" for r in group.results):
            return group
        return ir.ArrayAttr(ir.IntegerAttr(result.value, ir.I64) for result in group.results)

    if isinstance(value, ir.ArrayAttr):
        value = ir.ArrayAttr(map(listed, value.values))
    return definition_of("tensor.expand_shape").props["reassociation"].decode(value)


def elementwise(parser: Parser, state: OpState) -> None:
    """`{fun = #linalg.binary_fn<mul>} ins(...) outs(...)`. Scalars are broadcast."""
    usual = "<exp>" if state.definition.name.endswith("_unary") else "<add>"
    parser.attr_dict(state)
    function = state.attrs.pop("fun", DialectAttr("", usual))
    if not isinstance(function, DialectAttr):
        raise state.error("expects a 'fun' such as #linalg.binary_fn<add>")
    state.attrs.pop("cast", None)
    _become(state, "linalg.elementwise")
    state.add_attributes({"kind": DialectAttr("linalg.elementwise_kind", function.body)})
    parser.read_format(state)
    types = state.types["inputs"] + state.types["outputs"]
    if len({type.element for type in types}) > 1:
        raise state.error("converts no elements; use a linalg.generic")
    ranks = [0 if ir.is_unranked(type) else type.rank for type in types]
    state.props["indexing_maps"] = tuple(
        AffineMap.projection(ranks[-1], range(ranks[-1] if rank else 0)) for rank in ranks
    )


def indexed_generic(parser: Parser, state: OpState) -> None:
    """The body's first arguments were the indices."""
    _become(state, "linalg.generic")
    parser.read_format(state)
    loops = len(state.props["iterator_types"] or ())
    for body in state.regions["region"][0].blocks[:1]:
        if [argument.type for argument in body.args[:loops]] != [ir.INDEX] * loops:
            raise state.error(f"expects its body to take {loops} indices first")
        builder = Builder(body, body.first, state.loc)
        for axis, argument in enumerate(body.args[:loops]):
            argument.replace_uses(builder.value("linalg.index", (), ir.INDEX, dim=axis))
        body.erase_args(range(loops))


def single_reduction(parser: Parser, state: OpState) -> None:
    """`scf.reduce(%x) : f32 {...}`. A loop had one for each result, which a repair joins."""
    _become(state, "scf.reduce")
    state.operands["operands"] = [parser.enclosed("(", parser.operand)]
    parser.expect(":")
    state.types["operands"] = [parser.type()]
    state.regions["reductions"] = [parser.region(state)]


def vector_extract(parser: Parser, state: OpState) -> None:
    """`%v[0] : vector<2x4xf32>`, without the type of the result."""

    def index() -> int:
        number = parser.integer()
        if parser.accept(":"):
            parser.type()
        return number

    _become(state, "vector.extract")
    state.operands["source"] = [parser.operand()]
    position = state.props["static_position"] = tuple(parser.delimited("[", index))
    parser.attr_dict(state)
    parser.expect(":")
    type = parser.type()
    if not isinstance(type, ir.VectorType) or parser.token == "from" or len(position) > type.rank:
        raise state.error("expects the type of its source")
    rest = slice(len(position), None)
    part = ir.VectorType(type.static_shape[rest], type.element, type.scalable[rest])
    state.types.update(source=[type], result=[part if part.rank else type.element])


def vector_reduction(parser: Parser, state: OpState) -> None:
    """The kind was a string, and then `<maxf>` was not yet split by its treatment of NaN."""
    _become(state, "vector.reduction")
    kind = parser.enclosed("<", parser.keyword) if parser.token == "<" else parser.string()
    parser.expect(",")
    vector, *acc = parser.separated(parser.operand)
    state.operands.update(vector=[vector], acc=acc)
    parser.attr_dict(state)
    parser.expect(":")
    state.types["vector"] = [parser.type()]
    parser.expect("into")
    (scalar,) = state.types["dest"] = [parser.type()]
    if kind in ("min", "max", "minf", "maxf"):
        is_float = isinstance(scalar, ir.FloatType) or kind.endswith("f")
        kind = kind[:3] + ("imumf" if is_float else "si")
    state.add_attributes({"kind": DialectAttr("vector.kind", f"<{kind}>")})
