"""Refuses an access that is out of bounds in every run of the program.

It is certain if:

1. It runs whenever an entry does: under no condition, and in no loop that may have no trips.
2. Its index is a constant plus multiples of the counters of loops with constant bounds.
3. It matters: what it reads reaches an effect or a result, other than by way of a `select`.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator

from ...analysis.effects import is_observable
from ...analysis.indices import Linear, LinearForms
from ...analysis.indices.sizes import signed_range
from ...analysis.reaches import Reach, reach_of
from ...dialects import func, linalg
from ...ir import INDEX, TERMINATOR, Block, Operation
from ...ir.loops import Bound, Extent, Extreme, counters_of
from .guard import name_of


def refuse_certain_overruns(entries: Collection[Operation]) -> None:
    search, pending, seen = _Search(), list(entries), set(entries)
    while pending:
        for op in search.certain_ops(pending.pop().body):
            if op.name == "func.call":
                if (callee := func.callee(op)) not in seen and not func.is_external(callee):
                    seen.add(callee)
                    pending.append(callee)
            elif (reach := reach_of(op)) and (why := search.overrun(op, reach)):
                raise op.error(f"is out of bounds: {why}")


class _Search:
    def __init__(self) -> None:
        self._forms = LinearForms()
        self._counters: dict[Hashable, range] = {}
        self._matters = Relevance().matters

    def certain_ops(self, block: Block) -> Iterator[Operation]:
        for op in block.ops:
            yield op
            if op.regions and (counters := self._counters_of(op)) is not None:
                self._counters.update(counters)
                yield from self.certain_ops(op.body)

    def _counters_of(self, op: Operation) -> dict[Hashable, range] | None:
        """None unless its body is sure to run."""
        found: dict[Hashable, range] = {}
        counters = counters_of(op)
        for counter in counters:
            lower, upper, step = map(self._constant, counter[1:])
            if lower is None or upper is None or step is None or step <= 0 or lower >= upper:
                return None
            found |= dict.fromkeys(counter.values, range(lower, upper, step))
        return found if counters or linalg.is_structured(op) else None

    def _constant(self, bound: Bound) -> int | None:
        if isinstance(bound, Extreme):
            first, *others = bound.map.results
            return first.value if first.is_constant and not others else None
        return None if isinstance(bound, Extent) else self._forms(bound).as_constant

    def _extremes(self, form: Linear) -> tuple[int, int] | None:
        least = most = form.constant
        for term, factor in form.terms.items():
            if (counter := self._counters.get(term)) is None:
                return None
            ends = counter[0] * factor, counter[-1] * factor
            least, most = least + min(ends), most + max(ends)
        return (least, most) if all(end in signed_range(INDEX) for end in (least, most)) else None

    def overrun(self, op: Operation, reach: Reach) -> str | None:
        forms, shape = self._forms, reach.whole.type.shape
        counts = [forms(span.length).as_constant for span in reach.spans]
        if reach.mask or not all(n and n > 0 for n in counts):
            return None
        if (reach.wraps and len(shape) > 1) or any(span.is_clipped for span in reach.spans):
            return None
        starts = [forms(span.start) for span in reach.spans]
        if reach.map is not None:
            starts = forms.of_map(reach.map, reach.inputs)
        for axis, (start, span, size) in enumerate(zip(starts, reach.spans, shape)):
            for form in (start, start + forms(span.stride) * (forms(span.length) - 1)):
                for index in self._extremes(form) or ():
                    if (index < 0 or (size is not None and index >= size)) and self._matters(op):
                        place = f"dimension {axis} of {name_of(op, reach.whole)}"
                        return f"it reaches index {index} in {place}, a '{reach.whole.type}'"
        return None


class Relevance:
    def __init__(self) -> None:
        self._idle: set[Operation] = set()
        self._relevant: set[Operation] = set()

    def matters(self, access: Operation) -> bool:
        """Whether what it reads reaches an effect or a result, other than by way of a `select`."""
        path, pending = list[Operation](), [iter([access])]
        while pending:
            if (op := next(pending[-1], None)) is None:
                pending.pop()
                self._idle.update(path[-1:])
                del path[-1:]
            elif op in self._relevant or op.has(TERMINATOR) or not op.results or is_observable(op):
                self._relevant.update(path)
                return True
            elif op not in self._idle:
                users = (user for result in op.results for user in result.users())
                pending.append(user for user in users if user.name != "arith.select")
                path.append(op)
        return False
