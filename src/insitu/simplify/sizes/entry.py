"""Settles the open sizes of each entry's arguments.

Axes are one size if they have one name, or if the entry asserts that they are equal, as it does for
`jax.export`'s shapes and for the operands of its ops. The entry then starts by checking that and
their bounds, and all its other ops rely on it. A size that the user fixes becomes static.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...analysis.dying import is_donated
from ...analysis.effects import is_observable
from ...analysis.indices import Dim, arguments
from ...analysis.indices.arguments import Bounds
from ...analysis.indices.derived_sizes import derived_bounds, variables_of
from ...dialects import arith, func, tensor
from ...dialects.common import shapes
from ...dialects.common.slices import Index
from ...errors import InputError, Location
from ...ir import (
    CAST,
    UNIT,
    Block,
    Builder,
    FunctionType,
    IntegerAttr,
    MemRefType,
    Operation,
    TensorType,
    Type,
    Value,
)
from ...limits import ADDRESSABLE_BYTES
from ..canonical import canonicalize
from .reading import SizeReader, comparisons_in
from .sharing import share_sizes

Requested = Mapping[str, Bounds]

_MOST_ROUNDS = 4
_ALIAS = "tf.aliasing_output"


def settle_sizes(entries: Sequence[Operation], requested: Requested, fold_tensors: bool) -> None:
    """After inlining and canonicalization."""
    for sizes in _open_sizes(entries, requested):
        entry, written = sizes.entry, func.signature(sizes.entry)
        sizes.find_equalities()
        is_fixed = sizes.settle(requested)
        for _ in range(_MOST_ROUNDS):
            settles_more = share_sizes(entry, _after_checks(entry))
            canonicalize(entry, fold_tensors)
            if not settles_more:
                break
        if is_fixed:
            _refine_results(entry, written)


def require_sizes(entries: Sequence[Operation], requested: Requested) -> None:
    """Only the checks and the fixed sizes, for the interpreter, which runs the rest as written."""
    for sizes in _open_sizes(entries, requested):
        sizes.find_equalities()
        sizes.settle(requested)


def _open_sizes(entries: Sequence[Operation], requested: Requested) -> list[_EntrySizes]:
    all_sizes = [_EntrySizes(entry) for entry in entries]
    known = dict.fromkeys(name for sizes in all_sizes for name in sizes.choices())
    for name in requested:
        if name not in known:
            choices = f"these are: {', '.join(known)}" if known else "the program has none"
            raise InputError(f"no open size is named '{name}'; {choices}")
    return [sizes for sizes in all_sizes if sizes.names]


def with_fixed_sizes(written: FunctionType, entry: Operation) -> FunctionType:
    """The signature that an entry had, with the shapes that it has now."""

    def reshaped(old: Sequence[Type], new: Sequence[Type]) -> list[Type]:
        pairs = zip(old, new)
        return [
            a.with_shape(b.shape) if isinstance(a, TensorType | MemRefType) else a for a, b in pairs
        ]

    now = func.signature(entry)
    return FunctionType(
        reshaped(written.inputs, now.inputs), reshaped(written.results, now.results)
    )


def header_name(place: Dim) -> str:
    return f"arg{place.argument}_dim{place.axis}"


class _EntrySizes:
    def __init__(self, entry: Operation) -> None:
        self.entry, self._arguments = entry, entry.body.args
        self.names = {
            Dim(argument.index, axis): name
            for argument in self._arguments
            if isinstance(argument.type, TensorType | MemRefType)
            for axis, name in enumerate(arguments.axis_names(entry, argument.index))
            if argument.type.shape[axis] is None
        }
        self._first = {place: place for place in self.names}
        self._equalities: list[tuple[Dim, Dim, str, Location | None]] = []
        firsts: dict[str, Dim] = {}
        for place, name in self.names.items():
            if name and (first := firsts.setdefault(name, place)) != place:
                where = f"{self._describe(first)} and {self._describe(place)}"
                self._join(first, place, f"the sizes of {where} disagree: both are '{name}'", None)

    def choices(self) -> Iterator[str]:
        for place, name in self.names.items():
            variables = variables_of(name)  # One of several could not bound it.
            yield from variables if len(variables) == 1 else ()
            yield from filter(None, [name, header_name(place)])

    def _describe(self, place: Dim) -> str:
        function = self.entry.props["sym_name"]
        return f"dimension {place.axis} of argument {place.argument} of @{function}"

    def _root(self, place: Dim) -> Dim:
        while (first := self._first[place]) != place:
            self._first[place] = self._first[first]
            place = first
        return place

    def _join(self, left: Dim, right: Dim, message: str, location: Location | None) -> None:
        first, second = sorted(map(self._root, (left, right)))
        if first != second:
            self._first[second] = first
            self._equalities.append((left, right, message, location))

    def find_equalities(self) -> None:
        """Among the assertions that every call reaches before it shows anything."""
        reader = SizeReader(self.entry, solves=False)
        for op in self.entry.body.ops:
            if any(_shows(inner) for inner in op.walk()):
                break
            reader.read(op)
            for test in comparisons_in(op.operands[0]) if op.name == "cf.assert" else ():
                left, right = (reader.form(value).as_term for value in test.operands)
                is_equality = test.props["predicate"] == "eq"
                if is_equality and isinstance(left, Dim) and isinstance(right, Dim):
                    self._join(left, right, op.props["msg"], op.loc)

    def _bounds_on(self, place: Dim, stated: Requested) -> Iterator[Bounds]:
        name = self.names[place]
        yield from (stated[key] for key in (name, header_name(place)) if key in stated)
        if derived := derived_bounds(name, stated):
            yield min(derived[0], ADDRESSABLE_BYTES), min(derived[1], ADDRESSABLE_BYTES)

    def settle(self, requested: Requested) -> bool:
        """Says whether an argument has become more static."""
        entry, classes = self.entry, dict[Dim, list[Dim]]()
        for place in self.names:
            classes.setdefault(self._root(place), []).append(place)
        own, bounds, fixed = arguments.size_bounds(entry), {}, {}
        builder = Builder(entry.body, entry.body.first, entry.loc)
        for left, right, message, location in self._equalities:
            here = Builder(builder.block, builder.anchor, location or entry.loc)
            _require(here, "eq", self._given(here, left), self._given(here, right), message)
        for first, places in classes.items():
            name = next(filter(None, map(self.names.get, places)), header_name(first))
            asked = [ends for place in places for ends in self._bounds_on(place, requested)]
            ranges = asked + [ends for place in places for ends in self._bounds_on(place, own)]
            self.names.update(dict.fromkeys(places, name))
            if not ranges:
                continue
            low, high = bounds[name] = max(r[0] for r in ranges), min(r[1] for r in ranges)
            if low > high:
                listed = " and ".join(f"{a}:{b}" for a, b in dict.fromkeys(ranges))
                raise InputError(f"the size '{name}' cannot be within all of {listed}")
            message = f"the size '{name}', {self._describe(first)}, is not from {low} to {high}"
            _require(builder, "sge", self._given(builder, first), low, message)
            _require(builder, "sle", self._given(builder, first), high, message)
            if asked and low == high:
                fixed.update(dict.fromkeys(places, low))
        ranks = {place.argument: self._arguments[place.argument].type.rank for place in self.names}
        names = {i: [self.names.get(Dim(i, a), "") for a in range(n)] for i, n in ranks.items()}
        arguments.name_axes(entry, names)
        arguments.bound_sizes(entry, bounds)
        entry.attrs[arguments.CHECKED] = UNIT
        _make_static(builder, entry, fixed)
        return bool(fixed)

    def _given(self, builder: Builder, place: Dim) -> Index:
        size = shapes.size(builder, self._arguments[place.argument], place.axis)
        assert isinstance(size, Value) and size.op is not None
        size.op.attrs[arguments.GIVEN] = UNIT
        return size


def _shows(op: Operation) -> bool:
    """Whether it prints, or calls what may."""
    return op.name == "vector.print" or (op.name.startswith("func.call") and is_observable(op))


def _require(builder: Builder, predicate: str, left: Index, right: Index, message: str) -> None:
    builder.op("cf.assert", [arith.compare(builder, predicate, left, right)], msg=message)


def _after_checks(entry: Operation) -> Operation:
    """The first op after those that check the arguments' sizes."""
    start, checks = entry.body.first, set[Value]()
    for op in entry.body.ops:
        if arguments.GIVEN in op.attrs or not checks.isdisjoint(op.operands):
            checks.update(op.results)
            start = op.next
    assert start is not None
    return start


def _make_static(builder: Builder, entry: Operation, fixed: Mapping[Dim, int]) -> None:
    inputs = func.typed_arguments(entry)
    for position in dict.fromkeys(place.argument for place in fixed):
        argument = entry.body.args[position]
        written, uses = argument.type, list(argument.uses)
        shape = [fixed.get(Dim(position, axis), size) for axis, size in enumerate(written.shape)]
        argument.type = written.with_shape(shape)
        inputs[position] = argument.type, inputs[position][1]
        opened = tensor.cast(builder, argument, written)
        for user, index in uses:
            if arguments.GIVEN not in user.attrs:
                user.set_operand(index, opened)
    if fixed:
        _refuse_calls(entry)
        func.set_signature(entry, inputs, func.typed_results(entry))


def _refuse_calls(entry: Operation) -> None:
    assert entry.parent_op is not None
    for op in entry.parent_op.walk():
        if op.name == "func.call" and func.callee(op) is entry:
            raise op.error("calls the entry, whose sizes can therefore be bounded but not fixed")


def _refine_results(entry: Operation, written: FunctionType) -> None:
    """Each takes the sizes that are known of it, and those of an argument that is donated to it."""
    ends, results = list(func.returns(entry)), func.typed_results(entry)
    if len(ends) != 1:
        return
    (end,), reader, donors = ends, SizeReader(entry), _sure_donors(entry, written)
    _read_block(reader, entry.body)
    builder = Builder.before(end)
    for position, value in enumerate(list(end.operands)):
        if not isinstance(value.type, TensorType):
            continue
        source = cast.operands[0] if (cast := value.defined_as(CAST)) else value
        shape = [size.as_constant for size in reader.shape(value)]
        shape = [None if size is None or size < 0 else size for size in shape]
        for axis, size in enumerate(donors[position].type.shape if position in donors else ()):
            if shape[axis] is None and size is not None:
                message = f"result {position} lacks the shape of the argument that is donated to it"
                _require(builder, "eq", shapes.size(builder, value, axis), size, message)
                shape[axis] = size
        refined = tensor.cast(builder, source, value.type.with_shape(shape))
        end.set_operand(position, refined)
        results[position] = refined.type, results[position][1]
    func.set_signature(entry, func.typed_arguments(entry), results)


def _sure_donors(entry: Operation, written: FunctionType) -> dict[int, Value]:
    """By result: the argument that names it, or whose type no other result was written with."""
    by_type, donors = dict[Type, list[int]](), {}
    for position, type in enumerate(written.results):
        by_type.setdefault(type, []).append(position)
    for argument, marks in zip(entry.body.args, func.argument_attributes(entry)):
        alike, named = by_type.get(written.inputs[argument.index], []), marks.get(_ALIAS)
        if isinstance(named, IntegerAttr) and named.value in alike:
            donors[named.value] = argument
        elif len(alike) == 1 and is_donated(argument):
            donors[alike[0]] = argument
    return donors


def _read_block(reader: SizeReader, block: Block) -> None:
    for op in block.ops:
        for region in op.regions:
            if len(region.blocks) == 1:
                reader.enter(region.blocks[0].args)
                _read_block(reader, region.blocks[0])
        reader.read(op)
