"""Packs the complex numbers that have to lie as C has them, each into an integer of its bits.

Those are the elements of memrefs, and what outside code passes or is passed.

    func @f(%z: tensor<8xcomplex<f32>>)   =>   func @f(%bits: tensor<8xi64>)
                                                 %z = generic ins(%bits) { complex.bitcast }

Shapes, strides and sizes in bytes stay as they were, so views and callers need no change.
"""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...dialects import func, linalg, tensor
from ...ir import Builder, FunctionType, Operation, TensorType, Type, Value
from ...ir.bodies import defined_values
from ...ir.definition import is_built_in
from ...ir.symbols import is_public
from .planes import has_planes
from .types import is_split, packed

# With the position of the tensor that stays packed, if it is: only the part is converted.
_ON_A_PART = {
    **dict.fromkeys(("tensor.extract", "tensor.extract_slice", "tensor.dim", "tensor.cast"), 0),
    **dict.fromkeys((*tensor.REASSOCIATIONS, "tensor.reshape"), 0),
    **dict.fromkeys(("tensor.insert", "tensor.insert_slice"), 1),
}


def _in_memory(type: Type) -> Type:
    """Packed, if it cannot be split."""
    return type if isinstance(type, TensorType | ir.ComplexType) else packed(type)


def _bitcast(builder: Builder, value: Value, element: Type) -> Value:
    def cast(inner: Builder, elements: list[Value]) -> list[Value]:
        return [inner.value("complex.bitcast", elements[:1], element)]

    if not isinstance(value.type, TensorType):
        return cast(builder, [value])[0]
    dest, rank = tensor.empty(builder, tensor.sizes(builder, value), element), value.type.rank
    maps = [ir.AffineMap.identity(rank)] * 2
    return linalg.build_generic(builder, [value], [dest], maps, ["parallel"] * rank, cast).result


class _Packing:
    def __init__(self, ops: Sequence[Operation]) -> None:
        self._taken_as_values = {op.props["value"] for op in ops if op.name == "func.constant"}
        self._bits: dict[Value, Value] = {}  # What each value was unpacked from.

    def _is_exposed(self, function: Operation) -> bool:
        is_value = function.props["sym_name"] in self._taken_as_values
        return is_value or is_public(function) or func.is_external(function)

    def _takes_bits(self, op: Operation) -> bool:
        if op.name in ("func.func", "func.call"):
            return self._is_exposed(op if op.regions else func.callee(op))
        if op.has(ir.TERMINATOR):
            return bool(op.successors) or self._takes_bits(op.block.owner)
        if op.name in _ON_A_PART and op.operands[_ON_A_PART[op.name]] in self._bits:
            return True
        is_unranked = any(ir.is_unranked(value.type) for value in (*op.operands, *op.results))
        return not has_planes(op) or (is_unranked and op.name.startswith("tensor."))

    def _give_bits(self, op: Operation, position: int) -> None:
        if is_split(type := _in_memory((value := op.operands[position]).type)):
            bits = self._bits.get(value)
            op.set_operand(
                position, bits or _bitcast(Builder.before(op), value, packed(type.element))
            )

    def _define_as_bits(self, value: Value, owner: Operation) -> None:
        """Its users get it unpacked."""
        if not is_split(written := value.type):
            return
        value.type, uses, block = packed(written), list(value.uses), value.block
        loc = value.loc or owner.loc
        builder = Builder.after(owner) if value.op else Builder(block, block.first, loc)
        unpacked = _bitcast(builder, value, written.element)
        self._bits[unpacked] = value
        for user, position in uses:
            user.set_operand(position, unpacked)

    def visit(self, op: Operation) -> None:
        defined = defined_values(op)
        for value in defined:
            value.type = _in_memory(value.type)
        takes_bits = self._takes_bits(op)
        if op.name == "func.func":
            _retype_function(op, takes_bits)
        elif op.name == "memref.global":
            _retype_global(op)
        if takes_bits:
            for position in range(len(op.operands)):
                self._give_bits(op, position)
        for value in defined:
            if takes_bits or (value.op is None and value.block is not _entry_block(value)):
                self._define_as_bits(value, op)
        if linalg.is_structured(op):
            self._visit_buffers(op)

    def _visit_buffers(self, op: Operation) -> None:
        """The body gets the elements of a memref packed, and has to give them so."""
        outputs = op.span("outputs")
        for position, (operand, argument) in enumerate(zip(op.operands, op.body.args)):
            if isinstance(operand.type, ir.MemRefType):
                self._define_as_bits(argument, op)
                if position in outputs:
                    self._give_bits(op.body.terminator, position - outputs.start)


def _entry_block(argument: Value) -> ir.Block | None:
    region = argument.block.parent
    return region.blocks[0] if region else None


def _retype_function(function: Operation, is_exposed: bool) -> None:
    signature, change = func.signature(function), packed if is_exposed else _in_memory
    by_value = (t for t in (*signature.inputs, *signature.results) if t is t.element)
    if func.is_external(function) and (type := next(filter(is_split, by_value), None)):
        raise function.error(f"cannot pass '{type}' to or from C by value; pass it in a memref")
    inputs, results = map(change, signature.inputs), map(change, signature.results)
    function.props["function_type"] = FunctionType(inputs, results)


def _retype_global(op: Operation) -> None:
    op.props["type"], value = packed(op.props["type"]), op.props["initial_value"]
    if isinstance(value, ir.DenseAttr) and is_split(value.type):
        op.props["initial_value"] = ir.DenseAttr(value.data, packed(value.type))
    elif isinstance(value, ir.DenseResourceAttr):
        op.props["initial_value"] = ir.DenseResourceAttr(value.resource, packed(value.type))


def _generalize(op: Operation) -> None:
    """The name of an op fixes its body, which is about to change."""
    maps, iterators = tuple(linalg.indexing_maps(op)), linalg.iterator_types(op)
    rest = {"regions": [op.regions[0].take()], "indexing_maps": maps, "iterator_types": iterators}
    operands, types = [linalg.inputs(op), linalg.outputs(op)], [r.type for r in op.results]
    op.replace_with(Builder.before(op).op("linalg.generic", operands, types, **rest).results)


def pack(module: Operation) -> None:
    """Afterwards, only ops that `has_planes` accepts take or give complex values."""
    for op in module.walk():
        types = [value.type for value in (*op.operands, *op.results) if is_split(value.type)]
        if types and not is_built_in(op.name):
            raise op.error(f"cannot be compiled on '{types[0]}': only built-in ops can")
        has_buffers = any(isinstance(type, ir.MemRefType) for type in types)
        if has_buffers and linalg.is_structured(op) and op.name != "linalg.generic":
            _generalize(op)
    packing = _Packing(ops := module.walk())
    for op in ops:
        packing.visit(op)
