"""The integers and the shapes of a function that follow from the shapes of its arguments.

Ops are read in order. An assertion in the entry block is a fact for the ops after it.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator

from ...analysis.indices import Compound, Dim, Linear, Prover, maximum, minimum, symbol
from ...analysis.indices.arguments import GIVEN, checked_bounds, first_of_name
from ...analysis.indices.linear import factors_of, product
from ...analysis.indices.reading import CASTS, arith_name
from ...analysis.indices.shapes import stated_size
from ...analysis.indices.sizes import SIZE_BITS, signed_range, substitute
from ...dialects.common.slices import Index, constant_int
from ...ir import I1, I32, I64, INDEX, Operation, TensorType, Value
from ...ir.loops import Extent
from ...ir.rewrite import Rewriter
from ..folds.sizes import earlier_shape
from .carried import keeps_shapes

_WORDS = (I32, I64, INDEX)


def is_fixed(form: Linear) -> bool:
    """Whether the arguments' shapes settle it."""
    return all(isinstance(name, Dim) for name in form.symbols)


def _feeding_sizes(function: Operation) -> set[Value]:
    """The scalars from which sizes, and the checks of sizes, are computed."""
    users = (op for op in function.walk() if op.name in ("cf.assert", "tensor.empty"))
    found, pending = set[Value](), [value for op in users for value in op.operands]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            if value.op is not None and value.op.name.startswith(("arith.", "affine.")):
                pending += value.op.operands
    return found


class SizeReader(Prover):
    """A form equals its value in the bits that the value has.

    Exporters compute sizes in i32. Those are taken not to overflow, which `narrow` lists for
    whoever relies on it to assert.
    """

    def __init__(self, function: Operation, solves: bool = True) -> None:
        """`solves`: whether a dim is replaced by what it is asserted to equal."""
        super().__init__(may_wrap=True, depth=0)
        self._solves = solves
        self._function, self._walker = function, Rewriter({})
        self._feeding = _feeding_sizes(function)
        self._solved: dict[Hashable, Linear] = {}  # Dims that equal forms of other ones.
        self._multiples: set[tuple[Linear, ...]] = set()  # Dividends, with what divides them.
        self._keeps_shapes: dict[Operation, bool] = {}
        self.narrow: dict[Linear, None] = {}
        for argument in function.body.args:
            for slot in _open_axes(argument):
                first = first_of_name(*slot) or slot
                name = Dim(first.shaped.index, first.axis)
                self.assign(slot, symbol(name))
                self.declare(name, *checked_bounds(*slot) or (0, 1 << SIZE_BITS))

    def form(self, index: Index) -> Linear:
        if isinstance(index, Value) and index.type is I1:
            number = constant_int(index)
            return self._read(index) if number is None else Linear(number & 1)
        return self._normal(super().form(index))

    def size(self, shaped: Value, axis: int) -> Linear:
        return self._normal(super().size(shaped, axis))

    def shape(self, shaped: Value) -> list[Linear]:
        return [self.size(shaped, axis) for axis in range(shaped.type.rank)]

    def knows_shapes(self, values: Iterable[Value]) -> bool:
        return all(is_fixed(self.size(*slot)) for value in values for slot in _open_axes(value))

    def assign_shape(self, shaped: Value, sizes: Iterable[Linear]) -> None:
        for axis, size in enumerate(sizes):
            self.assign(Extent(shaped, axis), size)

    def exact(self, index: Index) -> Linear:
        form = self.form(index)
        if isinstance(index, int) or index.type is not I32:
            return self._unwrapped(form)
        if not form.terms and form.constant in signed_range(I32):
            return form
        words = signed_range(I32)
        if form in self.narrow or (
            self.at_least(form, words[0]) and self.at_least(words[-1], form)
        ):
            return form
        if index not in self._feeding or not is_fixed(form) or not form.terms:
            return symbol(index)
        self.narrow[form] = None
        if isinstance(form.as_term, Dim):
            self._confine(-form + words[-1])
        return form

    def _normal(self, form: Linear) -> Linear:
        """With the equalities that have been asserted."""
        while any(name in self._solved for name in form.symbols) and is_fixed(form):
            form = Linear() + substitute(form, lambda *at: self._solved.get(at, symbol(Dim(*at))))
        for term, times in form.terms.items() if self._multiples else ():
            for position, factor in enumerate(factors := factors_of(term)):
                part = factor.as_term
                if isinstance(part, Compound) and part.operands in self._multiples:
                    dividend, divisor = part.operands
                    if part.kind == "mod":
                        return self._normal(form.without(term))
                    if part.kind == "floordiv" and times % divisor.constant == 0:
                        rest = product([*factors[:position], *factors[position + 1 :]])
                        whole = dividend * rest * (times // divisor.constant)
                        return self._normal(form.without(term) + whole)
        return form

    # Reading.

    def read(self, op: Operation) -> None:
        """After the ops in its regions."""
        for result in op.results:
            for slot in _open_axes(result):
                self._keep(slot, self._size_of(slot))
            if len(op.results) == 1 and result.type in (I1, *_WORDS):
                self._keep(result, self._number(op))
        if op.name == "cf.assert" and op.parent is self._function.body:
            for test in comparisons_in(op.operands[0]):
                self._assume(test)

    def enter(self, arguments: Iterable[Value]) -> None:
        """Before the ops of a block with these."""
        for slot in (slot for value in arguments for slot in _open_axes(value)):
            self._keep(slot, self._size_of(slot))

    def _keep(self, name: Value | Extent, form: Linear | None) -> None:
        is_kept = form is not None and is_fixed(form) and not form.is_too_long
        self.assign(name, form if form and is_kept else symbol(name))

    def _size_of(self, slot: Extent) -> Linear | None:
        shaped, axis = slot
        if (earlier := earlier_shape(self._walker, shaped)) is not None:
            return self.size(earlier, axis)
        if (initial := self._initial(shaped)) is not None:
            return self.size(initial, axis)
        if branch := shaped.defined_by("scf.if"):
            ends = (region.blocks[0].terminator for region in branch.regions)
            cases = [self.size(end.operands[shaped.index], axis) for end in ends]
            return self._select(branch.operands[0], *cases)
        if (stated := stated_size(shaped, axis)) is None:
            return None
        parts = [self.size(*p) if isinstance(p, Extent) else self.form(p) for p in stated.parts]
        return product(parts) if stated.is_product else sum(parts, Linear())

    def _initial(self, shaped: Value) -> Value | None:
        """What a loop's argument or result starts as, if it keeps that shape."""
        loop = shaped.op or shaped.block.parent_op
        if loop is None or loop.name != "scf.for":
            return None
        if loop not in self._keeps_shapes:
            self._keeps_shapes[loop] = keeps_shapes(loop)
        position = shaped.index - (shaped.op is None)
        return loop.group("initArgs")[position] if self._keeps_shapes[loop] else None

    def _select(self, condition: Value, yes: Linear, no: Linear) -> Linear | None:
        if yes == no or not (truth := self.form(condition)).terms:
            return yes if yes == no or truth.constant else no
        return None

    def _number(self, op: Operation) -> Linear | None:
        name = arith_name(op)
        if GIVEN in op.attrs or op.regions:
            return None
        if op.name in ("affine.min", "affine.max"):
            return self._extreme(op.name == "affine.min", self.of_map(op.props["map"], op.operands))
        if op.name == "arith.select":
            return self._select(op.operands[0], *map(self.form, op.operands[1:]))
        if op.result.type is I1:
            return self._truth(op, name)
        if not name:
            return self._describe(op.result)
        if not all(value.type in _WORDS and is_fixed(self.form(value)) for value in op.operands):
            return None
        if name in ("minsi", "maxsi"):
            return self._extreme(name == "minsi", list(map(self.exact, op.operands)))
        if name in CASTS and (op.result.type is I32 or op.operands[0].type is not I32):
            return self.form(op.operands[0])
        return self._arithmetic(op)

    def _extreme(self, is_least: bool, cases: list[Linear]) -> Linear:
        def of_two(left: Linear, right: Linear) -> Linear:
            for small, large in ((left, right), (right, left)):
                if self.at_least(large, small):
                    return small if is_least else large
            return (minimum if is_least else maximum)(left, right)

        return functools.reduce(of_two, cases)

    def _truth(self, op: Operation, name: str) -> Linear | None:
        if name in ("andi", "ori", "xori"):
            x, y = (self.form(value).as_constant for value in op.operands)
            if name != "xori" and (settling := int(name == "ori")) in (x, y):
                return Linear(settling)
            return None if x is None or y is None else Linear(x ^ y if name == "xori" else x)
        if op.name != "arith.cmpi" or op.operands[0].type not in _WORDS:
            return None
        left, right = map(self.form, op.operands)
        predicate = op.props["predicate"]
        if left == right:
            return Linear(int(predicate[-2:] in ("eq", "le", "ge")))
        if not (is_fixed(left) and is_fixed(right)):
            return None
        left, right = map(self.exact, op.operands)
        if predicate[0] == "u" and not (self.at_least(left, 0) and self.at_least(right, 0)):
            return None
        if predicate in ("eq", "ne"):
            differ = self.at_least(left, right + 1) or self.at_least(right, left + 1)
            return Linear(int(predicate == "ne")) if differ else None
        slack = _slack(predicate, left, right)
        if self.at_least(slack, 0):
            return Linear(1)
        return Linear(0) if self.at_least(-1, slack) else None

    def _keeps_value(self, op: Operation) -> bool:
        return True

    def _unwrapped(self, form: Linear) -> Linear:
        return form if form in self.narrow else super()._unwrapped(form)

    def _as_divisor(self, form: Linear) -> Linear | None:
        """Sizes are computed first of all, where what is asserted later does not hold yet."""
        return maximum(form, 1) if self.at_least(form, 1) else None

    def _divide(self, kind: str, left: Linear, right: Linear) -> Linear:
        is_safe = self.at_least(right, 1)
        return super()._divide(kind, left, right) if is_safe else symbol((kind, left, right))

    # Assertions.

    def _assume(self, test: Operation) -> None:
        predicate = test.props["predicate"]
        if not all(value.type in _WORDS and is_fixed(self.form(value)) for value in test.operands):
            return
        left, right = map(self.exact, test.operands)
        if not (is_fixed(left) and is_fixed(right)):
            return
        if predicate == "eq":
            self._solve(left - right)
        elif predicate[0] == "s":
            self._confine(_slack(predicate, left, right))

    def _solve(self, zero: Linear) -> None:
        for term in zero.terms:
            if isinstance(term, Compound) and term.kind in ("mod", "floordiv"):
                dividend, divisor = term.operands
                rest = symbol(term) if term.kind == "mod" else dividend - symbol(term) * divisor
                if not divisor.terms and zero in (rest, -rest):
                    self._multiples.add(term.operands)
        for name in sorted((t for t in zero.terms if isinstance(t, Dim)), reverse=True):
            rest = zero.without(name)
            if self._solves and abs(zero.terms[name]) == 1 and name not in rest.symbols:
                self._solved[name] = rest * -zero.terms[name]
                return

    def _confine(self, natural: Linear) -> None:
        """Only what it says of a single dim is kept."""
        if len(natural.terms) != 1:
            return
        ((term, times),) = natural.terms.items()
        if isinstance(term, Dim):
            low, high = (end.constant if end else 0 for end in self._ends[term])
            if times > 0:
                low = max(low, -(natural.constant // times))
            else:
                high = min(high, natural.constant // -times)
            self.declare(term, low, high)
        elif isinstance(term, Compound) and term.kind == "floordiv" and times == 1:
            dividend, divisor = term.operands
            if not divisor.terms:
                self._confine(dividend + divisor * natural.constant)


def _slack(predicate: str, left: Linear, right: Linear) -> Linear:
    """It is not negative if and only if the inequality holds."""
    return (left - right if predicate[1] == "g" else right - left) - (predicate[2] == "t")


def _open_axes(value: Value) -> list[Extent]:
    shape = value.type.shape if isinstance(value.type, TensorType) else ()
    return [Extent(value, axis) for axis, size in enumerate(shape) if size is None]


def comparisons_in(condition: Value, depth: int = 4) -> Iterator[Operation]:
    """Some that hold if it does."""
    if test := condition.defined_by("arith.cmpi"):
        yield test
    elif depth and (both := condition.defined_by("arith.andi")):
        for part in both.operands:
            yield from comparisons_in(part, depth - 1)
