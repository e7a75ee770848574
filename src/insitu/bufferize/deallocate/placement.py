"""The walk over one function that follows ownership and places the frees.

It runs twice. The dry run changes nothing, and repeats loops until it knows which flags vary.
The second run then takes the same decisions, and emits them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from itertools import pairwise

from ...analysis.accesses import is_buffer
from ...analysis.channels import passed_span
from ...ir import CALL, CARRIER, I1, ON_HEAP, Block, Builder, Operation, Region, Value
from ...ir.dominance import predecessors, reverse_postorder
from ..effects import is_shaped
from ..scope import is_sequential_loop
from .code import VARIES, Code, Flag, append_operands
from .flow import Flow, lent_operands
from .joins import Join, Key, Owner, Scope, Token, hand_over, kept_alive, root_of

# Deals with a terminator that leaves a region, and with the tokens that are left there.
Exit = Callable[[Operation, Mapping[Key, Token]], None]


class Placement:
    def __init__(self, flow: Flow, results: Join | None) -> None:
        """`results` gathers what a private function returns. Others return only what they own."""
        self._flow = flow
        self._results = results
        self._joins: dict[Operation | Block, Join] = {}
        self._lendable: set[Key] = set(flow.function.body.args)
        self._changes = 0
        self._emitting = False

    def dry_run(self) -> bool:
        """Says whether anything was learnt about the results."""
        results = self._results or Join(())
        known = Join(results.positions)
        known.merge(results)
        self._region(self._flow.function.regions[0], Scope(), self._return)
        return known.merge(results)

    def emit(self) -> None:
        self._emitting = True
        self._region(self._flow.function.regions[0], Scope(), self._return)

    # Blocks.

    def _region(self, region: Region, scope: Scope, leave: Exit) -> None:
        if len(region.blocks) > 1:
            self._graph(region, leave)
        elif region.blocks and region.blocks[0].last is not None:
            self._block(region.blocks[0], scope)
            leave(region.blocks[0].terminator, scope.tokens)

    def _block(self, block: Block, scope: Scope, live_out: Container[Value] = ()) -> None:
        """Go as far as the terminator."""
        last_uses, ops = self._flow.last_uses[block], self._flow.ops[block]
        dying: dict[Operation, list[Value]] = {}
        for root, op in last_uses.items():
            if root not in live_out:
                dying.setdefault(op, []).append(root)

        def unused(keys: Collection[Key]) -> list[Value]:
            roots = (key for key in keys if isinstance(key, Value))
            return [root for root in roots if root not in last_uses and root not in live_out]

        self._free(scope.release(unused(scope.tokens)), ops[0])
        for op, following in pairwise(ops):
            roots = dying.get(op, [])
            if op.regions or any(map(is_shaped, op.results)):
                roots = self._op(op, scope, roots) + unused(op.results)
            if roots:
                self._free(scope.release(roots), following, op)
        self._enclosed(ops[-1])

    def _graph(self, region: Region, leave: Exit) -> None:
        order, live_in = reverse_postorder(region), self._flow.live_in(region)
        sources = predecessors(region)
        while True:
            changes = self._changes
            made: dict[Key, Token] = {}
            for block in order:
                scope = Scope()
                scope.adopt(kept_alive(live_in[block], made))
                if block is not order[0]:
                    self._receive(scope, self._join(block, block.args), block)
                end = block.terminator
                self._block(block, scope, {v for other in end.successors for v in live_in[other]})
                made.update(scope.tokens)
                if not end.successors:
                    leave(end, scope.tokens)
                for edge, target in enumerate(end.successors):
                    alive = kept_alive(live_in[target], scope.tokens)
                    dying = {key: token for key, token in scope.tokens.items() if key not in alive}
                    self._branch(end, edge, dying, len(sources[target]) == 1)
            if self._changes == changes:
                return

    def _branch(self, end: Operation, edge: int, dying: Mapping[Key, Token], alone: bool) -> None:
        if end.definition.successor_operands is None:
            raise end.error("is a branch that deallocation does not know")
        target, span = end.successors[edge], passed_span(end, edge)
        values = end.operands[span.start : span.stop]
        bridge = Block(value.type for value in values)
        builder = Builder(bridge, None, end.loc)
        flags = self._pass(self._join(target, target.args), values, dying, builder)
        if bridge.first is None and not flags:
            return
        if end.name == "cf.br":
            bridge.move_ops_to(end.block, end)
            append_operands(end, flags)
        elif alone and not flags:
            bridge.move_ops_to(target, target.first)
        else:
            builder.op("cf.br", [[*bridge.args, *flags]], successors=[target])
            assert target.parent is not None
            end.successors = [*end.successors[:edge], bridge, *end.successors[edge + 1 :]]
            target.parent.append(bridge)

    # Ops. Each handler returns the roots that are still to be released after the op.

    def _op(self, op: Operation, scope: Scope, dying: list[Value]) -> list[Value]:
        if is_sequential_loop(op):
            return self._loop(op, scope, dying)
        if op.has(CARRIER):
            return self._choice(op, scope, dying)
        self._enclosed(op)
        flow = self._flow
        if (summary := flow.summary(op)) and summary.results:
            lenders = [lent_operands(op, arguments) for arguments in summary.results.lenders]
            self._receive(scope, summary.results, op, [[*map(flow.root, v)] for v in lenders])
        elif op.has(ON_HEAP) or op.has(CALL):
            for result in filter(is_buffer, op.results):
                self._add(scope, result, True)
        for result in flow.borrowing_results(op) if not op.has(ON_HEAP) else ():
            if flow.root(result) is result:
                self._add(scope, result, False, [flow.root(v) for v in op.operands])
        return dying

    def _enclosed(self, op: Operation) -> None:
        """Regions that pass no buffer in or out."""
        for region in op.regions:
            self._region(region, Scope(), lambda end, tokens: self._free(tokens, end))

    def _choice(self, op: Operation, scope: Scope, dying: list[Value]) -> list[Value]:
        """Buffers that die here and may be yielded go to the arms, which yield or free them."""
        flow, join = self._flow, self._join(op, op.results)
        handed: dict[Key, Token] = {}
        if len(op.regions) > 1 and (families := self._families_to_hand_in(op, join)):
            offered = {root: None for root in dying if flow.family(root) in families}
            handed = scope.release(offered)
            if any(token.owns is not False for token in handed.values()):
                dying = [root for root in dying if root not in offered]
            else:
                dying = [root for root in dying if root not in offered or root in handed]
                scope.adopt(handed, offered)
                handed = {}
        for region in op.regions:
            arm = Scope()
            arm.adopt(handed)
            self._region(region, arm, self._yield_to(join))
        self._receive(scope, join, op)
        return dying

    def _families_to_hand_in(self, op: Operation, join: Join) -> set[Value]:
        """A result that only picks among outer buffers and goes no further just borrows them."""
        flow, families = self._flow, set()
        for result in (op.results[position] for position in join.positions):
            yielded = (region.blocks[0].terminator.operands[result.index] for region in op.regions)
            if result in flow.passed_on or any(op.defines(flow.root(v)) for v in yielded):
                families.add(flow.family(result))
        return families

    def _loop(self, op: Operation, scope: Scope, dying: list[Value]) -> list[Value]:
        inside, body = self._flow.used_inside[op], op.body
        is_while = op.name == "scf.while"
        first = 0 if is_while else 1  # The body's first carried argument.
        count = len(body.args) - first
        head = self._join(body, body.args[first:])
        tail = self._join(op, op.results) if is_while else head
        given = scope.release(root for root in dying if root not in inside)
        inits = op.operands[len(op.operands) - count :]
        append_operands(op, self._pass(head, inits, given, Builder.before(op)))
        while True:
            changes = self._changes
            for region, start, end in zip(op.regions, (head, tail), (tail, head)):
                inner = Scope()
                self._receive(inner, start, region.blocks[0], first=first)
                self._region(region, inner, self._yield_to(end))
            if self._changes == changes:
                break
        self._receive(scope, tail, op)
        return [root for root in dying if root in inside]

    # Edges.

    def _join(self, owner: Operation | Block, values: Sequence[Value]) -> Join:
        if owner not in self._joins:
            root = self._flow.root
            positions = [i for i, v in enumerate(values) if is_buffer(v) and root(v) is v]
            self._joins[owner] = Join(positions)
        return self._joins[owner]

    def _yield_to(self, join: Join) -> Exit:
        def leave(end: Operation, tokens: Mapping[Key, Token]) -> None:
            values = end.operands[1:] if end.name == "scf.condition" else end.operands
            append_operands(end, self._pass(join, values, tokens, Builder.before(end)))

        return leave

    def _return(self, end: Operation, tokens: Mapping[Key, Token]) -> None:
        if end.name != "func.return":
            self._free(tokens, end)
        elif self._results is not None:
            self._yield_to(self._results)(end, tokens)
        else:
            code = self._code(Builder.before(end))
            positions = [i for i, value in enumerate(end.operands) if is_buffer(value)]
            roots = [self._flow.root(end.operands[position]) for position in positions]
            edge, left = hand_over(roots, tokens, (), code)
            for position, owns in zip(positions, edge.owns):
                end.set_operand(position, code.owned(end.operands[position], owns))
            self._free_all(left, code)

    def _pass(
        self, join: Join, values: Sequence[Value], dying: Mapping[Key, Token], builder: Builder
    ) -> list[Value]:
        """Send `values` to `join`, and free what stays behind. Returns the flags to send too."""
        code = self._code(builder)
        roots = [self._flow.root(values[position]) for position in join.positions]
        edge, left = hand_over(roots, dying, self._lendable, code)
        self._free_all(left, code)
        if self._emitting:
            return [code.materialize(edge.owns[i]) for i in join.varying]
        self._changes += join.merge(edge)
        return []

    def _receive(
        self,
        scope: Scope,
        join: Join,
        receiver: Operation | Block,
        lenders: Sequence[Collection[Key]] | None = None,
        first: int = 0,
    ) -> None:
        values = receiver.args if isinstance(receiver, Block) else receiver.results
        add = receiver.add_arg if isinstance(receiver, Block) else receiver.add_result
        roots = [values[first + position] for position in join.positions]
        flags = [add(I1) if owns is VARIES and self._emitting else owns for owns in join.owns]
        lent = dict.fromkeys(i for siblings in join.siblings for i in siblings)
        for i in lent:
            self._add(scope, Owner(roots[i]), flags[i])
        for i, root in enumerate(roots):
            if self._flow.root(root) is root:
                owners = [Owner(roots[j]) for j in (i, *join.siblings[i]) if j in lent]
                others = (lenders or join.lenders)[i]
                self._add(scope, root, False if i in lent else flags[i], [*owners, *others])

    def _add(self, scope: Scope, key: Key, owns: Flag, lenders: Sequence[Key] = ()) -> None:
        lenders = [lender for lender in lenders if lender in self._lendable]
        if root_of(key) in self._flow.kept:
            owns = False
        if owns is not False or lenders:
            self._lendable.add(key)
            scope.add(key, owns, lenders)

    def _code(self, builder: Builder) -> Code:
        return Code(builder if self._emitting else None, self._flow.check_comparable)

    def _free(
        self, tokens: Mapping[Key, Token], anchor: Operation, cause: Operation | None = None
    ) -> None:
        if tokens and self._emitting:
            code = self._code(Builder(anchor.block, anchor, (cause or anchor).loc))
            self._free_all({key: token.owns for key, token in tokens.items()}, code)

    def _free_all(self, flags: Mapping[Key, Flag], code: Code) -> None:
        for key, owns in flags.items():
            if root_of(key) not in self._flow.freed:
                code.free(root_of(key), owns)
