"""Refuses an access that is out of bounds in every run of the program.

It is certain if:

1. It runs whenever the entry does: under no condition, and in no loop that may have no trips.
2. Its index is a constant plus multiples of the counters of loops with constant bounds.
3. It matters: what it reads reaches an effect or a result, other than by way of a `select`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from ..analysis.effects import is_observable
from ..analysis.linear import Linear, LinearForms, of_expression
from ..analysis.reaches import Reach, reach_of
from ..dialects import func, linalg, scf
from ..dialects.common.slices import Index
from ..ir import INDEX, TERMINATOR, Block, Operation
from .guard import name_of


def refuse_certain_overruns(entry: Operation) -> None:
    search, pending, seen = _Search(), [entry], {entry}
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
        self._idle: set[Operation] = set()  # Those that are known not to matter.

    def certain_ops(self, block: Block) -> Iterator[Operation]:
        for op in block.ops:
            yield op
            if op.regions and (counters := self._counters_of(op)) is not None:
                self._counters.update(counters)
                yield from self.certain_ops(op.body)

    def _counters_of(self, op: Operation) -> dict[Hashable, range] | None:
        """None unless its body is sure to run."""
        bounds = _bounds(op)
        if bounds is None:
            return None
        ranges = []
        for numbers in zip(*bounds):
            lower, upper, step = (self._forms(number).as_constant for number in numbers)
            if lower is None or upper is None or step is None or step <= 0 or lower >= upper:
                return None
            ranges.append(range(lower, upper, step))
        if not linalg.is_structured(op):
            return dict(zip(op.body.args, ranges))
        queries = (inner for inner in op.body.ops if inner.name == "linalg.index")
        return {query.result: ranges[query.props["dim"]] for query in queries}

    def _extremes(self, form: Linear) -> tuple[int, int] | None:
        least = most = form.constant
        for term, factor in form.terms.items():
            if (counter := self._counters.get(term)) is None:
                return None
            ends = counter[0] * factor, counter[-1] * factor
            least, most = least + min(ends), most + max(ends)
        return (least, most) if -(1 << 63) <= least <= most < 1 << 63 else None

    def overrun(self, op: Operation, reach: Reach) -> str | None:
        forms, shape = self._forms, reach.whole.type.shape
        counts = [forms(span.length).as_constant for span in reach.spans]
        if reach.mask or op.name == "vector.load" or not all(n and n > 0 for n in counts):
            return None
        if (reach.wraps and len(shape) > 1) or any(span.is_clipped for span in reach.spans):
            return None
        starts = [forms(span.start) for span in reach.spans]
        if reach.map is not None:
            inputs, count = list(map(forms, reach.inputs)), reach.map.dim_count
            starts = [of_expression(e, inputs[:count], inputs[count:]) for e in reach.map.results]
        for axis, (start, span, size) in enumerate(zip(starts, reach.spans, shape)):
            for form in (start, start + forms(span.stride) * (forms(span.length) - 1)):
                for index in self._extremes(form) or ():
                    if (index < 0 or (size is not None and index >= size)) and self._matters(op):
                        place = f"dimension {axis} of {name_of(op, reach.whole)}"
                        return f"it reaches index {index} in {place}, a '{reach.whole.type}'"
        return None

    def _matters(self, access: Operation) -> bool:
        pending = [access]
        while pending:
            if (op := pending.pop()) in self._idle:
                continue
            self._idle.add(op)
            if op.has(TERMINATOR) or not op.results or is_observable(op):
                return True
            users = (user for result in op.results for user in result.users())
            pending += (user for user in users if user.name != "arith.select")
        return False


def _bounds(op: Operation) -> Sequence[Sequence[Index]] | None:
    """The lower bounds, upper bounds and steps of the loops around an op's body."""
    if op.name == "scf.for":
        is_plain = op.operands[0].type is INDEX and not op.props["unsignedCmp"]
        return [[bound] for bound in op.operands[:3]] if is_plain else None
    if op.name == "scf.forall":
        return scf.forall_bounds(op)
    if op.name == "scf.parallel":
        return [op.group(name) for name in ("lowerBound", "upperBound", "step")]
    if op.name == "affine.for":
        bounds = [op.props[f"{side}BoundMap"].results for side in ("lower", "upper")]
        if not all(len(results) == 1 and results[0].is_constant for results in bounds):
            return None
        return [[bounds[0][0].value], [bounds[1][0].value], [op.props["step"]]]
    if op.name == "tensor.generate" or linalg.is_structured(op):
        shape = linalg.loop_ranges(op) if linalg.is_structured(op) else op.result.type.shape
        return [[0] * len(shape), [size or 0 for size in shape], [1] * len(shape)]
    return None
