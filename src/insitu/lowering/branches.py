"""Parallel scf ops as sequential ones, and those as blocks and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..dialects import scf
from ..dialects.common.slices import Index
from ..dialects.scf.nests import build_nest
from ..ir import I64, Block, Builder, DenseAttr, Operation, Region, Value, VectorType
from ..ir.bodies import move_body
from ..ir.rewrite import Rules

_Exit = Callable[[Builder, list[Value]], object]


def flatten_control_flow(root: Operation) -> None:
    for function in [op for op in root.walk() if op.name == "func.func"]:
        if any(op.name in _RULES for block in function.regions[0].blocks for op in block.ops):
            flattener = _Flattener(function.regions[0])
            for block in function.regions[0].take().blocks:
                flattener.place(block)
    for op in root.walk():
        if op.name in (*_RULES, "scf.forall"):
            around = op.parent_op.name if op.parent_op else ""
            reason = f"'{around}' cannot hold several blocks; lower that first"
            if op.name == "scf.forall":
                reason = "it has tensor results; bufferize first"
            raise op.error(f"cannot become branches: {reason}")


class _Flattener:
    """Refills a function's region. Every op moves once, straight to the block where it stays."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.current = Block()

    def start(self, block: Block) -> None:
        self.current = self.region.append(block)

    def builder(self, op: Operation) -> Builder:
        return Builder(self.current, None, op.loc)

    def place(self, block: Block, leave: _Exit | None = None) -> None:
        """Append a block. `leave` builds what stands for its scf terminator."""
        ops = block.ops
        for op in ops:
            op.detach()
        self.start(block)
        for op in ops:
            if op.name in _RULES:
                op.replace_with(_RULES[op.name](self, op))
            elif leave and op.name in ("scf.yield", "scf.condition"):
                leave(self.builder(op), list(op.operands))
                op.erase()
            else:
                self.current.insert(op)

    def join(self, op: Operation, blocks: Sequence[Block]) -> list[Value]:
        """Append blocks that yield the op's results, and go on after them."""
        end = Block(result.type for result in op.results)
        for block in blocks:
            self.place(block, _jump_to(end))
        self.start(end)
        return end.args


def _jump_to(block: Block) -> _Exit:
    return lambda builder, values: builder.op("cf.br", [values], successors=[block])


def _take_blocks(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.take().blocks]


def _for(flattener: _Flattener, op: Operation) -> list[Value]:
    (body,), (lower, upper, step, *inits) = _take_blocks(op), op.operands
    header, end = Block(argument.type for argument in body.args), Block()
    for argument, carried in zip(body.args, header.args):
        argument.replace_uses(carried)
    body.erase_args(range(len(body.args)))
    counter, predicate = header.args[0], "ult" if op.props["unsignedCmp"] else "slt"

    def repeat(builder: Builder, values: list[Value]) -> None:
        _jump_to(header)(builder, [builder.value("arith.addi", [counter, step]), *values])

    _jump_to(header)(flattener.builder(op), [lower, *inits])
    flattener.start(header)
    goes_on = flattener.builder(op).value("arith.cmpi", [counter, upper], predicate=predicate)
    flattener.builder(op).op("cf.cond_br", [goes_on], successors=[body, end])
    flattener.place(body, repeat)
    flattener.start(end)
    return header.args[1:]


def _while(flattener: _Flattener, op: Operation) -> list[Value]:
    (before, after), end = _take_blocks(op), Block(result.type for result in op.results)

    def decide(builder: Builder, values: list[Value]) -> None:
        builder.op("cf.cond_br", [values[0], values[1:], values[1:]], successors=[after, end])

    _jump_to(before)(flattener.builder(op), op.operands)
    flattener.place(before, decide)
    flattener.place(after, _jump_to(before))
    flattener.start(end)
    return end.args


def _if(flattener: _Flattener, op: Operation) -> list[Value]:
    blocks = _take_blocks(op)
    branch = flattener.builder(op).op("cf.cond_br", op.operands)
    results = flattener.join(op, blocks)
    branch.successors = [*blocks, flattener.current][:2]
    return results


def _switch(flattener: _Flattener, op: Operation) -> list[Value]:
    blocks, cases, builder = _take_blocks(op), op.props["cases"], flattener.builder(op)
    builder.op(
        "cf.switch",
        [builder.value("arith.index_cast", op.operands, I64)],
        successors=blocks,
        case_values=DenseAttr.from_values(cases, VectorType([len(cases)], I64)) if cases else None,
        case_operand_segments=(0,) * len(cases),
    )
    return flattener.join(op, [*blocks[1:], blocks[0]])


def _execute_region(flattener: _Flattener, op: Operation) -> list[Value]:
    blocks = _take_blocks(op)
    _jump_to(blocks[0])(flattener.builder(op), [])
    return flattener.join(op, blocks)


_RULES: dict[str, Callable[[_Flattener, Operation], list[Value]]] = {
    "scf.for": _for,
    "scf.while": _while,
    "scf.if": _if,
    "scf.index_switch": _switch,
    "scf.execute_region": _execute_region,
}


def parallel_bounds(op: Operation) -> tuple[Sequence[Index], Sequence[Index], Sequence[Index]]:
    if op.name == "scf.forall":
        return scf.forall_bounds(op)
    return op.group("lowerBound"), op.group("upperBound"), op.group("step")


def _in_order(builder: Builder, op: Operation) -> Sequence[Value] | None:
    if op.name == "scf.forall" and op.results:
        return None  # Shared outputs are tensors, which bufferization has to make buffers first.

    def body(inner: Builder, point: list[Value], totals: list[Value]) -> list[Value]:
        reductions = [region.take() for region in op.body.terminator.regions]
        values = move_body(inner, op.body, point)
        return [
            move_body(inner, region.blocks[0], pair)[0]
            for region, pair in zip(reductions, zip(totals, values))
        ]

    inits = op.operands[len(op.operands) - len(op.results) :]
    return build_nest(builder, *parallel_bounds(op), inits, body)


IN_ORDER: Rules = dict.fromkeys(("scf.forall", "scf.parallel"), _in_order)
