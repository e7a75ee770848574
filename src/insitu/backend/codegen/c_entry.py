"""The functions that C calls. Each checks its buffers, fills a frame and calls an entry point."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from ...analysis.indices.sizes import Kind, Size, compute
from ...bufferize.memory import ALIGNMENT
from ...dialects import func
from ...dialects.insitu import FAILURE
from ...errors import CompileError
from ...ir import BaseMemRefType, MemRefType, StringAttr, Type, byte_size
from ..lowered import EXCLUSIVE
from .c_interface import Argument, Interface, Result, stack_bytes, value_element
from .copies import copy
from .emitter import FALSE, NULL, SUCCESS, TRUE
from .function import RUN, Function
from .output import (
    COMMON_ATTRIBUTES,
    HOST_CALL,
    RELEASE_ALL,
    STATUS,
    Failure,
    Generated,
    frame_header,
)
from .pool import PARALLEL, pool_text
from .values import Buffer, Reg, Term, layout_of

_BAD_SIZE = "a size is negative, or too large"


def with_c_entries(generated: Generated, interfaces: Sequence[Interface]) -> Generated:
    """A copy that exports the functions of the header, and nothing else."""
    output = dataclasses.replace(
        generated,
        routines=dict(generated.routines),
        entities=dict(generated.entities),
        failures=list(generated.failures),
        exports=set(),
    )
    _answer_host_calls(output)
    if PARALLEL in output.entities:
        output.entities[PARALLEL] = [pool_text(output.target, is_embedded=True)]
    for interface, point in zip(interfaces, output.entry_points):
        _Main(output, interface).write(point.symbol)
        if interface.is_dynamic:
            _arena_bytes_function(output, interface)
        for position in interface.shaped_results:
            _shape_function(output, interface, position)
    return output


def _answer_host_calls(output: Generated) -> None:
    """An object cannot call Python. A call that only fails with a message becomes a status."""
    first = len(output.failures) + 1
    for op in output.host_calls:
        message = func.callee(op).attrs.get(FAILURE) if op.name == "func.call" else None
        if not isinstance(message, StringAttr):
            what = f"calls @{op.props['callee']} of" if op.name == "func.call" else "prints through"
            raise op.error(
                f"{what} the runner, which an object file lacks; return the value instead, "
                "or choose another function with --entry"
            )
        output.failures.append(Failure(message.value, op.loc))
    site = f"i{output.target.pointer_bits}"
    narrowed = f"{'bitcast' if site == 'i32' else 'trunc'} {site} %site to i32"
    output.entities[HOST_CALL] = [
        f"define internal i32 @{HOST_CALL}({site} %site, ptr %data) nounwind "
        f"{COMMON_ATTRIBUTES} {{\n"
        f"  %low = {narrowed}\n  %status = add i32 %low, {first}\n  ret i32 %status\n}}"
    ]


class _Exported:
    """A function with the calling convention of C, and arithmetic that notes overflow."""

    def __init__(self, output: Generated) -> None:
        self.fn = Function(output, strict_fp=False)
        self.parameters: list[Reg] = []
        self.shapes: list[list[Term]] = []  # Of the arguments.
        self.is_valid = TRUE

    def take(self, element: str) -> Reg:
        self.parameters.append(self.fn.fresh(element))
        return self.parameters[-1]

    def take_shape(self, argument: Argument) -> None:
        word = self.fn.index_type
        shape: list[Term] = [self.take(word) if n is None else n for n in argument.type.shape]
        for size in shape:
            self.is_valid = self.fn.both(self.is_valid, self.fn.test("sge", size, 0))
        self.shapes.append(shape)

    def sizes(self, sizes: Sequence[Size]) -> list[Term]:
        return compute(sizes, lambda i, axis: self.shapes[i][axis], self._constant, self._apply)

    def byte_count(self, shape: Sequence[Term], type: Type) -> Term:
        total: Term = byte_size(type.element)
        for size in shape:
            total = self._apply("mul", total, size)
        return total

    def _constant(self, number: int) -> Term:
        half = 1 << self.fn.index_bits - 1
        if -half <= number < half:
            return number
        self.is_valid = FALSE
        return 1

    def _apply(self, kind: Kind, left: Term, right: Term) -> Term:
        fn = self.fn
        a, b = fn.as_reg(left), fn.as_reg(right)
        if kind in ("min", "max"):
            return fn.intrinsic(f"s{kind}", a, b)
        if kind == "div":
            is_inexact = fn.compare("slt", fn.binary("srem", a, b), 0)
            return fn.binary("add", fn.binary("sdiv", a, b), fn.cast("sext", is_inexact, a.type))
        if isinstance(left, int) and isinstance(right, int):
            return self._constant(left * right if kind == "mul" else left + right)
        pair = fn.call(f"{{{a.type}, i1}}", 0, f"llvm.s{kind}.with.overflow", a, b)
        fits = fn.binary("xor", fn.emit("i1", 0, f"extractvalue {pair}, 1"), 1)
        self.is_valid = fn.both(self.is_valid, fits)
        return fn.emit(a.type, 0, f"extractvalue {pair}, 0")

    def export_size(self, symbol: str, size: Term) -> None:
        """End a function that returns a `size_t`, which is SIZE_MAX if the size is not valid."""
        fn = self.fn
        fn.do(f"ret {fn.select(self.is_valid, fn.as_reg(size), fn.as_reg(-1))}")
        self.export(fn.index_type, symbol)

    def export(self, returned: str, symbol: str) -> None:
        self.fn.export(symbol, f"{returned} @{symbol}({', '.join(map(str, self.parameters))})")


def _taking_sizes(output: Generated, interface: Interface) -> _Exported:
    function = _Exported(output)
    for argument in interface.arguments:
        function.take_shape(argument)
    return function


def _arena_bytes_function(output: Generated, interface: Interface) -> None:
    function = _taking_sizes(output, interface)
    (size,) = function.sizes([interface.arena_bytes])
    function.export_size(f"{interface.name}_arena_bytes", size)


def _shape_function(output: Generated, interface: Interface, position: int) -> None:
    function, result = _taking_sizes(output, interface), interface.results[position]
    shape = function.sizes(_known(result))
    function.fn.store_words(function.take("ptr"), shape)
    size = function.byte_count(shape, result.type)
    function.export_size(f"{interface.name}_result{position}_shape", size)


def _known(result: Result) -> list[Size]:
    return [size for size in result.shape if size is not None]


class _Span(NamedTuple):
    start: Reg
    size: Term
    use: int


class _Main(_Exported):
    def __init__(self, output: Generated, interface: Interface) -> None:
        super().__init__(output)
        self.interface = interface
        self.fn.location = None
        self.words: list[Term] = [*frame_header(0, stack_bytes(output))]
        self.spans: list[_Span] = []
        self.pointers: list[Reg] = []  # Of the arguments.
        self.outputs: dict[int, list[Term]] = {}  # The words of each written result, by slot.
        self.returned: list[tuple[Result, Reg, list[Reg]]] = []  # With the places of its sizes.

    def write(self, entry_point: str) -> None:
        fn, interface = self.fn, self.interface
        for position, argument in enumerate(interface.arguments):
            self._take_argument(position, argument)
        is_in_place = TRUE
        for result in interface.results:
            is_in_place = fn.both(is_in_place, self._take_result(result))
        arena, (arena_bytes,) = self.take("ptr"), self.sizes([interface.arena_bytes])
        self.words += [word for slot in sorted(self.outputs) for word in self.outputs[slot]]
        self.words += [arena, arena_bytes]
        fn.check(self.is_valid, _BAD_SIZE)
        fn.check(is_in_place, "a donated argument and its result are not the same buffer")
        if arena_bytes != 0:
            self._check_arena(arena, arena_bytes)
        self._check_overlaps()
        fn.return_status(self._run(entry_point))
        self.export(STATUS, interface.name)

    def _take_argument(self, position: int, argument: Argument) -> None:
        fn = self.fn
        if argument.is_by_value:
            pointer = fn.stack_slot(8)
            fn.do(f"store {self.take(value_element(argument.type))}, {pointer}")
        else:
            pointer = self.take("ptr")
        self.take_shape(argument)
        self.pointers.append(pointer)
        if isinstance(argument.passed, MemRefType):
            shape = self.shapes[-1]
            self.spans.append(_Span(pointer, self.byte_count(shape, argument.type), argument.use))
            self._pass_buffer(f"argument {position}", pointer, shape, argument.passed)
        else:
            self.words.append(pointer)

    def _pass_buffer(self, name: str, pointer: Reg, shape: list[Term], type: MemRefType) -> None:
        fn, sizes = self.fn, [size for size, n in zip(shape, type.shape) if n is None]
        if type.layout is None:
            self.words += [pointer, *sizes]
            return
        layout, dense = layout_of(type), fn.dense(pointer, shape).strides
        message = f"{name} is passed dense and row-major, but its type is '{type}'"
        for size, stride, wanted in zip(shape, dense, layout.strides):
            if wanted is not None and size != 1:
                agrees = fn.test("eq", stride, wanted)
                if agrees.known == 0:
                    raise CompileError(f"from C, {message}", self.interface.location)
                fn.check(agrees, message)
        base = fn.advance(pointer, -(layout.offset or 0), byte_size(type.element), inbounds=False)
        self.words += [base, *[0] * (layout.offset is None), *sizes]
        self.words += [stride for stride, wanted in zip(dense, layout.strides) if wanted is None]

    def _take_result(self, result: Result) -> Reg:
        """Returns an `i1` that is false if a donated result is not its argument's buffer."""
        pointer = self.take("ptr")
        if result.donor is not None:
            return self.fn.compare("eq", pointer, self.pointers[result.donor])
        if result.delivery == "allocated":
            sizes = [self.take("ptr") for size in result.shape if size is None]
            self.fn.do(f"store {NULL}, {pointer}")
            self.returned.append((result, pointer, sizes))
            return TRUE
        shape = self.sizes(_known(result))
        self.spans.append(_Span(pointer, self.byte_count(shape, result.type), EXCLUSIVE))
        if result.delivery == "written":
            dynamic = [size for size, n in zip(shape, result.passed.shape) if n is None]
            self.outputs[result.slot] = [pointer, *dynamic]
        else:
            self.returned.append((result, pointer, []))
        return TRUE

    def _check_arena(self, arena: Reg, size: Term) -> None:
        fn = self.fn
        address = fn.cast("ptrtoint", arena, fn.index_type)
        is_aligned = fn.compare("eq", fn.binary("and", address, ALIGNMENT - 1), 0)
        is_usable = fn.both(is_aligned, fn.compare("ne", address, 0))
        is_fine = fn.select(fn.test("eq", size, 0), TRUE, is_usable)
        fn.check(is_fine, f"the arena is null, or not aligned to {ALIGNMENT} bytes")
        self.spans.append(_Span(arena, size, EXCLUSIVE))

    def _check_overlaps(self) -> None:
        """In loops over a table, so that the code is linear in the number of buffers."""
        fn = self.fn
        spans = sorted((span for span in self.spans if span.size != 0), key=lambda span: span.use)
        # Sorted by use, each buffer has to be disjoint from a prefix of the table: an EXCLUSIVE
        # one from all before it, a SHARED one from the READ ones, and a READ one from none.
        first = {span.use: index for index, span in reversed(list(enumerate(spans)))}
        prefixes = [i if span.use == EXCLUSIVE else first[span.use] for i, span in enumerate(spans)]
        if not any(prefixes):
            return
        row_bytes = 3 * fn.word_bytes
        table = fn.stack_slot(row_bytes * len(spans))
        rows = zip(spans, prefixes)
        fn.store_words(table, [x for s, count in rows for x in (s.start, s.size, count)])

        def row(index: Term) -> list[Reg]:
            place = fn.advance(table, index, row_bytes)
            return [fn.load_word(place, i) for i in range(3)]

        with fn.counting(len(spans)) as later:
            start, size, count = row(later)
            end = fn.binary("add", start, size)
            with fn.counting(count) as earlier:
                other, other_size, _ = row(earlier)
                low = fn.intrinsic("umax", start, other)
                high = fn.intrinsic("umin", end, fn.binary("add", other, other_size))
                fn.check(fn.compare("uge", low, high), "a buffer overlaps one that it may not")

    def _run(self, entry_point: str) -> Reg:
        fn = self.fn
        records = [
            fn.stack_slot(fn.word_bytes * (3 + 2 * result.type.rank))
            if isinstance(result.passed, BaseMemRefType)
            else pointer
            for result, pointer, _ in self.returned
        ]
        words = [*self.words, *records]
        with fn.writing(fn.prologue):
            fn.do(f"{RUN.name} = alloca [{len(words)} x {fn.index_type}], align 16")
        fn.store_words(RUN, words)
        fn.needs[entry_point] = None
        status = fn.call("i32", 0, entry_point, RUN)
        buffers = [
            (result, pointer, sizes, record)
            for (result, pointer, sizes), record in zip(self.returned, records)
            if record is not pointer
        ]
        if buffers:
            succeeded = fn.compare("eq", status, 0)
            (status,) = fn.choose(succeeded, lambda: [self._deliver(buffers)], lambda: [status])
        if RELEASE_ALL in fn.output.routines:
            fn.needs[RELEASE_ALL] = None
            fn.do(f"call void @{RELEASE_ALL}({RUN})")
        return status

    def _deliver(self, buffers: list[tuple[Result, Reg, list[Reg], Reg]]) -> Reg:
        """Copy the returned memrefs out, since the heap of a run does not outlast it."""
        fn, copies, blocks, has_room = self.fn, [], [], TRUE
        for result, pointer, sizes, record in buffers:
            source, target = self._read_record(record, result.passed), pointer
            if result.delivery == "allocated":
                size = fn.multiply(fn.product(source.sizes), byte_size(result.type.element))
                fn.require("malloc", f"declare ptr @malloc({fn.index_type}) nounwind")
                target = fn.call(
                    "ptr", 0, "malloc", fn.intrinsic("umax", fn.as_reg(size), fn.as_reg(1))
                )
                has_room = fn.both(has_room, fn.compare("ne", target, NULL))
                blocks.append((target, pointer))
                dynamic = [s for s, known in zip(source.sizes, result.shape) if known is None]
                for found, place in zip(dynamic, sizes):
                    fn.do(f"store {fn.as_reg(found)}, {place}")
            copies.append((source, fn.dense(target, source.sizes), result.type.element))

        def succeed() -> list[Reg]:
            for source, target, element in copies:
                copy(fn, source, target, element)
            for block, pointer in blocks:
                fn.do(f"store {block}, {pointer}")
            return [SUCCESS]

        def fail() -> list[Reg]:
            fn.require("free", "declare void @free(ptr) nounwind")
            for block, _ in blocks:
                fn.do(f"call void @free({block})")
            return [fn.failure("out of memory for a result")]

        return fn.choose(has_room, succeed, fail)[0]

    def _read_record(self, record: Reg, type: Type) -> Buffer:
        """What `write_out` has left."""
        fn, rank = self.fn, type.rank
        offset, _, *fields = (fn.load_word(record, i) for i in range(1, 3 + 2 * rank))
        sizes: list[Term] = [field if n is None else n for field, n in zip(fields, type.shape)]
        return Buffer(fn.load_word(record, 0, "ptr"), offset, sizes, fields[rank:], rank)
