"""The functions that C calls. Each checks its buffers, fills a frame and calls an entry point."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from ...analysis.indices.sizes import Kind, Size, compute
from ...dialects import func
from ...dialects.insitu import CALLBACK, FAILURE
from ...errors import CompileError
from ...ir import BaseMemRefType, MemRefType, StringAttr, Type, byte_size
from ..lowered import EXCLUSIVE, READ, dynamic_only
from .access import stored_element
from .c_interface import Argument, Interface, Result, stack_bytes
from .emitter import FALSE, NULL, SUCCESS, TRUE, Emitter
from .function import RUN, Function
from .memrefs import copy
from .output import HOST_CALL, RELEASE_ALL, STATUS, Failure, Generated, frame_header, memref_words
from .pool import PARALLEL, pool_text
from .state import write_initial_values
from .values import Buffer, Reg, Term, layout_of
from .weights_file import WeightsFile, check_contents, check_for_call

_MOST_PAIRS_IN_LINE = 1  # Of buffers that may not overlap. More are checked in a loop.


def with_c_entries(
    generated: Generated,
    name: str,
    interfaces: Sequence[Interface],
    weights: WeightsFile | None,
    aliases: dict[str, str],
) -> Generated:
    """A copy that exports the functions of the header, and nothing else."""
    output = dataclasses.replace(
        generated,
        routines=dict(generated.routines),
        entities=dict(generated.entities),
        data=dict(generated.data),
        failures=list(generated.failures),
        exports=set(),
        aliases=aliases,
    )
    _answer_host_calls(output)
    if PARALLEL in output.entities:
        output.entities[PARALLEL] = [pool_text(output.target, is_embedded=True)]
    if output.state.size:
        _reset_function(output, f"{name}_reset")
    for interface, point in zip(interfaces, output.entry_points):
        _Main(output, interface).write(point.symbol, weights)
        if interface.is_dynamic:
            _size_function(output, interface, None)
        for position in interface.shaped_results:
            _size_function(output, interface, position)
    if weights:
        _weights_function(output, f"{name}_check_weights", weights)
    return output


def _answer_host_calls(output: Generated) -> None:
    """An object cannot call Python. A call that only fails with a message becomes a status."""
    first = len(output.failures) + 1
    for op in output.host_calls:
        message = func.callee(op).attrs.get(FAILURE) if op.name == "func.call" else None
        if not isinstance(message, StringAttr):
            prints = op.name != "func.call" or CALLBACK in func.callee(op).attrs
            what = "prints through" if prints else f"calls @{op.props['callee']} of"
            raise op.error(
                f"{what} the runner, which an object file lacks; return the value instead, "
                "or choose another function with --entry"
            )
        output.failures.append(Failure(message.value, op.loc))
    fn = Emitter(output.target)
    site = fn.fresh(fn.index_type)
    fn.do(f"ret {fn.binary('add', fn.resize(site, 32, signed=False), first)}")
    head = f"internal i32 @{HOST_CALL}({site}, ptr %data) nounwind"
    output.entities[HOST_CALL] = [fn.definition(head)]


class _Exported(Function):
    """A function with the calling convention of C, and arithmetic that notes overflow."""

    def __init__(self, output: Generated) -> None:
        super().__init__(output, strict_fp=False)
        self.parameters: list[Reg] = []
        self.shapes: list[list[Term]] = []  # Of the arguments.
        self.is_valid = TRUE

    def take(self, element: str) -> Reg:
        self.parameters.append(self.fresh(element))
        return self.parameters[-1]

    def take_shape(self, argument: Argument) -> None:
        word = self.index_type
        shape: list[Term] = [self.take(word) if n is None else n for n in argument.type.shape]
        for size in shape:
            self.is_valid = self.both(self.is_valid, self.test("sge", size, 0))
        self.shapes.append(shape)

    def sizes(self, sizes: Sequence[Size]) -> list[Term]:
        return compute(sizes, lambda i, axis: self.shapes[i][axis], self._constant, self._apply)

    def byte_count(self, shape: Sequence[Term], type: Type) -> Term:
        total: Term = byte_size(type.element)
        for size in shape:
            total = self._apply("mul", total, size)
        return total

    def _constant(self, number: int) -> Term:
        half = 1 << self.index_bits - 1
        if -half <= number < half:
            return number
        self.is_valid = FALSE
        return 1

    def _apply(self, kind: Kind, left: Term, right: Term) -> Term:
        a, b = self.as_reg(left), self.as_reg(right)
        if kind in ("min", "max"):
            return self.intrinsic(f"s{kind}", a, b)
        if kind == "div":
            is_inexact = self.compare("slt", self.binary("srem", a, b), 0)
            return self.binary(
                "add", self.binary("sdiv", a, b), self.cast("sext", is_inexact, a.type)
            )
        if isinstance(left, int) and isinstance(right, int):
            return self._constant(left * right if kind == "mul" else left + right)
        pair = self.call(f"{{{a.type}, i1}}", 0, f"llvm.s{kind}.with.overflow", a, b)
        fits = self.binary("xor", self.emit("i1", 0, f"extractvalue {pair}, 1"), 1)
        self.is_valid = self.both(self.is_valid, fits)
        return self.emit(a.type, 0, f"extractvalue {pair}, 0")

    def finish(self, returned: str, symbol: str) -> None:
        self.export(symbol, f"{returned} @{symbol}({', '.join(map(str, self.parameters))})")


def _size_function(output: Generated, interface: Interface, position: int | None) -> None:
    """It gives the bytes of a result or else of the arena, or SIZE_MAX if a size is not valid."""
    fn = _Exported(output)
    for argument in interface.arguments:
        fn.take_shape(argument)
    if position is None:
        name, (size,) = "arena_bytes", fn.sizes([interface.arena_bytes])
    else:
        result = interface.results[position]
        shape = fn.sizes(result.known_sizes)
        fn.store_words(fn.take("ptr"), shape)
        name, size = f"result{position}_shape", fn.byte_count(shape, result.type)
    fn.do(f"ret {fn.select(fn.is_valid, fn.as_reg(size), fn.as_reg(-1))}")
    fn.finish(fn.index_type, f"{interface.name}_{name}")


def _reset_function(output: Generated, symbol: str) -> None:
    fn = _Exported(output)
    write_initial_values(fn, fn.take("ptr"))
    fn.do("ret void")
    fn.finish("void", symbol)


def _weights_function(output: Generated, symbol: str, file: WeightsFile) -> None:
    fn = _Exported(output)
    check_contents(fn, fn.take("ptr"), fn.take(fn.index_type), file)
    fn.return_status()
    fn.finish(STATUS, symbol)


class _Span(NamedTuple):
    start: Reg
    size: Term
    use: int


class _Main(_Exported):
    def __init__(self, output: Generated, interface: Interface) -> None:
        super().__init__(output)
        self.interface = interface
        self.words: list[Term] = [*frame_header(0, stack_bytes(output))]
        self.before_frame: list[Term] = []  # The `WEIGHTS_WORD`, if there is one.
        self.spans: list[_Span] = []
        self.arena = self.fresh("ptr")
        self.pointers: list[Reg] = []  # Of the arguments.
        self.outputs: dict[int, list[Term]] = {}  # The words of each written result, by slot.
        self.returned: list[tuple[Result, Reg, list[Reg]]] = []  # With the places of its sizes.

    def write(self, entry_point: str, weights: WeightsFile | None) -> None:
        if weights:
            self.before_frame.append(file := self.take("ptr"))
            check_for_call(self, file, weights)
            self.spans.append(_Span(file, weights.size, READ))
        interface, state_bytes = self.interface, self.output.state.size
        if state_bytes:
            self.words.append(state := self.take("ptr"))
            self._check_block("state", state, state_bytes)
        for position, argument in enumerate(interface.arguments):
            self._take_argument(position, argument)
        is_in_place = TRUE
        for position, result in enumerate(interface.results, len(interface.arguments)):
            is_in_place = self.both(is_in_place, self._take_result(position, result))
        self.parameters.append(arena := self.arena)
        (arena_bytes,) = self.sizes([interface.arena_bytes])
        self.words += [word for slot in sorted(self.outputs) for word in self.outputs[slot]]
        self.words += [arena, arena_bytes]
        self.check(self.is_valid, "a size is negative, or too large")
        self.check(is_in_place, "a donated argument and its result are not the same buffer")
        if arena_bytes != 0:
            self._check_block("arena", arena, arena_bytes)
        self._check_overlaps()
        self.return_status(self._run(entry_point))
        self.finish(STATUS, interface.name)

    def _take_pointer(self, position: int) -> Reg:
        """Results are counted after the arguments."""
        if (offsets := self.interface.offsets) is None:
            return self.take("ptr")
        return self.advance(self.arena, offsets[position], 1, inbounds=False)

    def _keep_apart(self, pointer: Reg, shape: Sequence[Term], type: Type, use: int) -> None:
        size = self.byte_count(shape, type)
        if self.interface.offsets is None:
            self.spans.append(_Span(pointer, size, use))

    def _take_argument(self, position: int, argument: Argument) -> None:
        if argument.is_by_value and self.interface.offsets is None:
            pointer = self.stack_slot(8)
            self.do(f"store {self.take(stored_element(argument.type))}, {pointer}")
        else:
            pointer = self._take_pointer(position)
        self.take_shape(argument)
        self.pointers.append(pointer)
        if isinstance(argument.passed, MemRefType):
            shape = self.shapes[-1]
            self._keep_apart(pointer, shape, argument.type, argument.use)
            self._pass_buffer(f"argument {position}", pointer, shape, argument.passed)
        else:
            self.words.append(pointer)

    def _pass_buffer(self, name: str, pointer: Reg, shape: list[Term], type: MemRefType) -> None:
        sizes = dynamic_only(shape, type.shape)
        if type.layout is None:
            self.words += [pointer, *sizes]
            return
        layout, dense = layout_of(type), self.dense(pointer, shape).strides
        message = f"{name} is passed dense and row-major, but its type is '{type}'"
        for size, stride, wanted in zip(shape, dense, layout.strides):
            if wanted is not None and size != 1:
                agrees = self.test("eq", stride, wanted)
                if agrees.known == 0:
                    raise CompileError(f"from C, {message}", self.interface.location)
                self.check(agrees, message)
        base = self.advance(pointer, -(layout.offset or 0), byte_size(type.element), inbounds=False)
        self.words += [base, *[0] * (layout.offset is None), *sizes]
        self.words += dynamic_only(dense, layout.strides)

    def _take_result(self, position: int, result: Result) -> Reg:
        """Returns an `i1` that is false if a donated result is not its argument's buffer."""
        pointer = self._take_pointer(position)
        if result.donor is not None:
            return self.compare("eq", pointer, self.pointers[result.donor])
        if result.delivery == "allocated":
            sizes = [self.take("ptr") for size in result.shape if size is None]
            self.do(f"store {NULL}, {pointer}")
            self.returned.append((result, pointer, sizes))
            return TRUE
        shape = self.sizes(result.known_sizes)
        self._keep_apart(pointer, shape, result.type, EXCLUSIVE)
        if result.delivery == "written":
            self.outputs[result.slot] = [pointer, *dynamic_only(shape, result.passed.shape)]
        else:
            self.returned.append((result, pointer, []))
        return TRUE

    def _check_block(self, name: str, block: Reg, size: Term) -> None:
        address, alignment = self.cast("ptrtoint", block, self.index_type), self.output.alignment
        is_aligned = self.compare("eq", self.binary("and", address, alignment - 1), 0)
        is_usable = self.both(is_aligned, self.compare("ne", address, 0))
        is_fine = self.select(self.test("eq", size, 0), TRUE, is_usable)
        self.check(is_fine, f"the {name} is null, or not aligned to {alignment} bytes")
        self.spans.append(_Span(block, size, EXCLUSIVE))

    def _check_overlaps(self) -> None:
        """In loops over a table, so that the code is linear in the number of buffers."""
        spans = sorted((span for span in self.spans if span.size != 0), key=lambda span: span.use)
        # Sorted by use, each buffer has to be disjoint from a prefix of the table: an EXCLUSIVE
        # one from all before it, a SHARED one from the READ ones, and a READ one from none.
        first = {span.use: index for index, span in reversed(list(enumerate(spans)))}
        prefixes = [i if span.use == EXCLUSIVE else first[span.use] for i, span in enumerate(spans)]
        if sum(prefixes) <= _MOST_PAIRS_IN_LINE:
            for span, prefix in zip(spans, prefixes):
                for other in spans[:prefix]:
                    self._check_apart(*span[:2], *other[:2])
            return
        row_bytes = 3 * self.word_bytes
        table = self.stack_slot(row_bytes * len(spans))
        rows = zip(spans, prefixes)
        self.store_words(table, [x for s, count in rows for x in (s.start, s.size, count)])

        def row(index: Term) -> list[Reg]:
            place = self.advance(table, index, row_bytes)
            return [self.load_word(place, i) for i in range(3)]

        with self.counting(len(spans)) as later:
            start, size, count = row(later)
            with self.counting(count) as earlier:
                self._check_apart(start, size, *row(earlier)[:2])

    def _check_apart(self, first: Reg, first_size: Term, second: Reg, second_size: Term) -> None:
        a, b = (self.cast("ptrtoint", start, self.index_type) for start in (first, second))
        ends = [
            self.binary("add", x, self.as_reg(n)) for x, n in ((a, first_size), (b, second_size))
        ]
        is_apart = self.compare("uge", self.intrinsic("umax", a, b), self.intrinsic("umin", *ends))
        self.check(is_apart, "a buffer overlaps one that it may not")

    def _run(self, entry_point: str) -> Reg:
        words, buffers = self.words, []
        for result, pointer, sizes in self.returned:
            if isinstance(result.passed, BaseMemRefType):
                record = self.stack_slot(self.word_bytes * memref_words(result.passed, 0))
                buffers.append((result, pointer, sizes, record))
                words.append(record)
            else:
                words.append(pointer)
        words, word = [*self.before_frame, *words], self.index_type
        with self.writing(self.prologue):
            block = self.emit(
                "ptr", 0, f"alloca [{len(words)} x {word}], align {self.stack_alignment}"
            )
            self.do(f"{RUN.name} = getelementptr {word}, {block}, i32 {len(self.before_frame)}")
        self.store_words(block, words)
        self.needs[entry_point] = None
        status = self.call("i32", 0, entry_point, RUN)
        if buffers:
            succeeded = self.compare("eq", status, 0)
            (status,) = self.choose(succeeded, lambda: [self._deliver(buffers)], lambda: [status])
        if RELEASE_ALL in self.output.routines:
            self.needs[RELEASE_ALL] = None
            self.do(f"call void @{RELEASE_ALL}({RUN})")
        return status

    def _deliver(self, buffers: list[tuple[Result, Reg, list[Reg], Reg]]) -> Reg:
        """Copy the returned memrefs out, since the heap of a run does not outlast it."""
        copies, blocks, has_room = [], [], TRUE
        for result, pointer, sizes, record in buffers:
            source, target = self._read_record(record, result.passed), pointer
            if result.delivery == "allocated":
                size = self.multiply(self.product(source.sizes), byte_size(result.type.element))
                least = self.intrinsic("umax", self.as_reg(size), self.as_reg(1))
                self.require("malloc", f"declare ptr @malloc({self.index_type}) nounwind")
                target = self.call("ptr", 0, "malloc", least)
                has_room = self.both(has_room, self.compare("ne", target, NULL))
                blocks.append((target, pointer))
                for found, place in zip(dynamic_only(source.sizes, result.shape), sizes):
                    self.do(f"store {self.as_reg(found)}, {place}")
            copies.append((source, self.dense(target, source.sizes), result.type.element))

        def succeed() -> list[Reg]:
            for source, target, element in copies:
                copy(self, source, target, element)
            for block, pointer in blocks:
                self.do(f"store {block}, {pointer}")
            return [SUCCESS]

        def fail() -> list[Reg]:
            self.require("free", "declare void @free(ptr) nounwind")
            for block, _ in blocks:
                self.do(f"call void @free({block})")
            return [self.failure("out of memory for a result")]

        return self.choose(has_room, succeed, fail)[0]

    def _read_record(self, record: Reg, type: Type) -> Buffer:
        """What `write_out` has left."""
        rank = type.rank
        offset, _, *fields = (self.load_word(record, i) for i in range(1, 3 + 2 * rank))
        sizes: list[Term] = [field if n is None else n for field, n in zip(fields, type.shape)]
        return Buffer(self.load_word(record, 0, "ptr"), offset, sizes, fields[rank:], rank)
