"""What callers need to know of a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..dialects import func
from ..ir import (
    FALSE,
    AffineMap,
    Attribute,
    BaseMemRefType,
    BaseTensorType,
    IntegerAttr,
    MemRefType,
    Operation,
    StridedLayout,
    StringAttr,
    TensorType,
    Type,
)
from ..ir.symbols import is_public
from .copies import layouts
from .effects import Effects, Read, Update
from .options import Layout, Options


class Result(NamedTuple):
    """Where a tensor result may be. The default, nowhere, starts the search for a fixed point."""

    type: BaseMemRefType
    arguments: frozenset[int] = frozenset()
    exact: bool = True  # It is just its one argument, element for element.
    new: bool = False
    constant: bool = False
    shared_with: frozenset[int] = frozenset()  # Earlier results whose new buffers it may be in.

    @property
    def is_unknown(self) -> bool:
        return not (self.arguments or self.new or self.constant)

    @property
    def argument(self) -> int | None:
        """The argument that it is known to be."""
        is_one = self.exact and len(self.arguments) == 1 and not self.new and not self.constant
        return min(self.arguments) if is_one else None

    def joined(self, other: Result) -> Result:
        return Result(
            other.type,
            self.arguments | other.arguments,
            self.exact and other.exact,
            self.new or other.new,
            self.constant or other.constant,
            self.shared_with | other.shared_with,
        )


class Summary(NamedTuple):
    """The mappings have an entry for each tensor argument and result."""

    parameters: dict[int, BaseMemRefType]
    results: dict[int, Result]
    reads: frozenset[int] = frozenset()
    writes: frozenset[int] = frozenset()
    # Under our conventions: results that are copied into a buffer of the caller's, which is a
    # new out-parameter (None) or a donated argument.
    delivered: tuple[tuple[int, int | None], ...] = ()
    expendable: frozenset[int] = frozenset()  # Arguments that die at every call.
    exposes: frozenset[int] = frozenset()  # Arguments whose buffers it may hand out as memrefs.

    def effects(self) -> Effects:
        updates = [Update(i, None, overwrites=i not in self.reads) for i in sorted(self.writes)]
        return Effects([Read(i) for i in sorted(self.reads - self.writes)], updates)

    def joined(self, other: Summary) -> Summary:
        results = {i: result.joined(other.results[i]) for i, result in self.results.items()}
        reads, writes = self.reads | other.reads, self.writes | other.writes
        exposes = self.exposes | other.exposes
        return other._replace(results=results, reads=reads, writes=writes, exposes=exposes)


def memory_space(type: Type, options: Options) -> Attribute | None:
    is_encoded = options.encoding_is_memory_space
    return type.encoding if is_encoded and isinstance(type, TensorType) else None


def boundary_type(type: Type, layout: Layout, options: Options) -> BaseMemRefType:
    make = layouts.dense_type if layout == "identity-layout-map" else layouts.general_type
    return make(type, memory_space(type, options))


def is_exported(function: Operation, options: Options) -> bool:
    """Whether it is called from outside, under our conventions."""
    named = function.props["sym_name"] in options.exported
    return options.whole_program and (named or is_public(function))


def donations(function: Operation, options: Options) -> dict[int, int | None]:
    """Each donated argument, with its result if the program names one."""
    given = options.donated.get(function.props["sym_name"], ())
    found: dict[int, int | None] = dict.fromkeys(given)
    for position, attributes in enumerate(func.argument_attributes(function)):
        if isinstance(result := attributes.get("tf.aliasing_output"), IntegerAttr):
            found[position] = result.value
    return found


def writable_arguments(function: Operation, options: Options) -> set[int]:
    if is_exported(function, options) and options.consumes_arguments:
        return set(range(len(func.signature(function).inputs)))
    if is_exported(function, options):
        return set(donations(function, options))
    attributes = enumerate(func.argument_attributes(function))
    return {i for i, entries in attributes if entries.get("bufferization.writable") is not FALSE}


def _tensors(types: Sequence[Type]) -> dict[int, Type]:
    return {i: type for i, type in enumerate(types) if isinstance(type, BaseTensorType)}


def declared_summary(function: Operation, options: Options) -> Summary:
    """All that an external function promises, and the starting point for any other."""
    signature, attributes = func.signature(function), func.argument_attributes(function)
    external, exported = func.is_external(function), is_exported(function, options)
    dense = exported or (options.whole_program and external)
    layout: Layout = "identity-layout-map" if dense else options.boundary_layout
    parameters = {}
    for i, type in _tensors(signature.inputs).items():
        parameter = parameters[i] = boundary_type(type, layout, options)
        given = None if exported else attributes[i].get("bufferization.buffer_layout")
        if isinstance(parameter, MemRefType) and isinstance(given, AffineMap | StridedLayout):
            is_identity = isinstance(given, AffineMap) and given.is_identity
            parameters[i] = parameter.with_layout(None if is_identity else given)
    if options.whole_program:
        layout = "identity-layout-map"
    results = {
        i: Result(boundary_type(type, layout, options), new=external)
        for i, type in _tensors(signature.results).items()
    }
    if not external:
        return Summary(parameters, results)
    access = {i: attributes[i].get("bufferization.access") for i in parameters}
    modes = {
        i: mode.value if isinstance(mode, StringAttr) else "read-write"
        for i, mode in access.items()
    }
    reads, writes = ({i for i in modes if verb in modes[i]} for verb in ("read", "write"))
    return Summary(parameters, results, frozenset(reads), frozenset(writes))
