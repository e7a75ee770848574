"""Replaces the calls of scheduled segments by their bodies, once those are on buffers."""

from __future__ import annotations

from collections.abc import Iterable

from ...analysis.calls import calls_in
from ...dialects import arith, func
from ...errors import Location
from ...ir import CAST, I64, Builder, IntegerAttr, Operation, Value
from ...ir.views import view_source
from ...provenance import Relocation

_INSTANCE = "insitu.instance"  # On a call: its number.


class Instances:
    def __init__(self) -> None:
        self.functions: dict[Operation, None] = {}
        self._relocations: list[Relocation] = []

    def add(
        self, call: Operation, places: Iterable[tuple[Location | None, Location | None]]
    ) -> None:
        """`places` pairs those of the callee's ops with those of the ops that the call replaces."""
        self.functions[func.callee(call)] = None
        call.attrs[_INSTANCE] = IntegerAttr(len(self._relocations), I64)
        self._relocations.append(Relocation(places))

    def inline(self, module: Operation) -> None:
        for call in calls_in(module) if self._relocations else ():
            if isinstance(number := call.attrs.get(_INSTANCE), IntegerAttr):
                _inline(call, self._relocations[number.value])
        for function in self.functions:
            function.erase()


def _inline(call: Operation, relocated: Relocation) -> None:
    body, builder = func.callee(call).body, Builder.before(call)
    mapping = dict(zip(body.args, call.operands))
    for parameter, given in mapping.items():
        # The buffer for a result is told of as the op that makes that result.
        made = (view_source(given, CAST) or given).defined_by("memref.alloc")
        if parameter.loc and made and made.loc is call.loc:
            made.loc = relocated(parameter.loc)
    for op in body.ops[:-1]:
        for copy in builder.insert(op.clone(mapping)).walk():
            copy.loc = relocated(copy.loc)
    numbers = [given for given in call.operands if arith.uniform(given)]
    call.replace_with([mapping[value] for value in body.terminator.operands])
    for number in numbers:
        _spread(number)


def _spread(number: Value) -> None:
    """Later passes look for vector constants."""
    for user in number.users():
        if user.name == "vector.broadcast" and (held := arith.uniform(number)):
            user.replace_with([arith.constant(Builder.before(user), held, user.result.type)])
