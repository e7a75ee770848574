"""What is left of a compilation once the IR is gone: all that a call needs, and it as bytes."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import progress, targets
from ..analysis.indices.sizes import Size, evaluate
from ..backend.codegen import Generated, generate
from ..backend.codegen.pool import PARALLEL
from ..backend.lowered import Lowered, Names
from ..backend.objects.optimize import emit_each
from ..dialects import func
from ..dialects.vector.lengths import GRANULE_BITS, program_vscale
from ..errors import InputError, Location, Source
from ..ir import Block, FunctionType, Operation, Region, Type, Value, byte_size, create, is_unranked
from ..ir.blobs import Bytes, shared
from ..ir.definition import OpDef
from ..pipeline.settings import Options
from ..runtime.cores import available_cores
from ..runtime.jit import pool_object

Shapes = tuple[tuple[int, ...] | None, ...]

_MOST_BYTES = 1 << 62
_LENGTH_BYTES, _ALIGNMENT = 8, 64


class Sizes(NamedTuple):
    arena_bytes: int
    shapes: Shapes  # Of the results. None for one whose shape depends on data.


class Image(NamedTuple):
    """For one entry. The images of a program's entries share their code."""

    entry: int  # Its position.
    name: str
    names: Names
    signature: FunctionType  # As the user wrote it.
    passed: FunctionType  # Of the lowered entry function.
    location: Location | None
    out_results: dict[int, tuple[Size, ...]]
    donated: dict[int, int]
    arena_bytes: Size
    uses: list[int]
    generated: Generated
    objects: list[bytes]
    pool: bytes | None  # The code of the threads, if it uses them.
    emulated_bits: int | None  # The length of a vector, if it runs under QEMU and has no objects.
    offsets: tuple[int, ...] | None  # Of the arguments and the results, if those are in the arena.

    def sizes(self, given: Sequence[tuple[int, ...]]) -> Sizes:
        """The memory that a call needs, from the shapes of its arguments."""

        def values(sizes: Sequence[Size]) -> tuple[int, ...]:
            return tuple(evaluate(sizes, lambda argument, axis: given[argument][axis]))

        def shape_of(position: int, type: Type) -> tuple[int, ...] | None:
            if position in self.out_results:
                shape = values(self.out_results[position])
                if math.prod(filter(None, shape)) * byte_size(type.element) > _MOST_BYTES:
                    raise OverflowError
                return shape
            if type.is_static:
                return (*type.static_shape, *type.element.static_shape)
            donor = self.donated.get(position)
            return None if donor is None or is_unranked(type) else given[donor][: type.rank]

        try:
            shapes = tuple(shape_of(*result) for result in enumerate(self.signature.results))
            return Sizes(values([self.arena_bytes])[0], shapes)
        except OverflowError:
            raise InputError("for arguments of these shapes, a buffer is too large") from None


def images_of(
    lowered: Lowered, options: Options, generated: Generated | None = None
) -> list[Image]:
    generated = generated or generate(lowered)
    for symbol, data in generated.data.items():  # The model's own memory may change later.
        generated.data[symbol] = data._replace(content=shared(data.content))
    progress.stage("Compiling with LLVM")
    if targets.runs_natively(options.target, options.vscale):
        objects, bits = emit_each(generated, cores=available_cores()), None
    else:
        vscale = options.vscale or program_vscale(lowered.module, None, options.target.usual_vscale)
        objects, bits = [], vscale * GRANULE_BITS
    pool = pool_object() if objects and PARALLEL in generated.entities else None
    return [
        Image(
            position,
            entry.function.props["sym_name"],
            entry.names,
            entry.signature,
            entry.passed,
            entry.function.loc,
            entry.out_results,
            entry.donated,
            entry.arena_bytes,
            entry.argument_uses,
            generated,
            objects,
            pool,
            bits,
            entry.offsets,
        )
        for position, entry in enumerate(lowered.entries)
    ]


def to_pieces(images: Sequence[Image], sources: Sequence[Source]) -> list[Bytes] | None:
    """A pickle, and then each weight as it is, aligned. The texts of `sources` are left out.

    None if a size's formula is nested too deeply for pickle.
    """
    weights: list[Bytes] = []
    end = 0

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | tuple[int, int] | None:
            nonlocal end
            if type(value) is memoryview:
                weights.extend([bytes(padding := -end % _ALIGNMENT), value])
                end += padding + len(value)
                return end - len(value), end
            return sources.index(value) if type(value) is Source and value in sources else None

        def reducer_override(self, value: Any) -> Any:
            return _reduce_op(value) if isinstance(value, Operation) else NotImplemented

    try:
        Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(images)
    except RecursionError:
        return None
    stream.write(bytes(-(_LENGTH_BYTES + stream.tell()) % _ALIGNMENT))
    return [(_LENGTH_BYTES + stream.tell()).to_bytes(_LENGTH_BYTES), stream.getvalue(), *weights]


def from_bytes(content: Bytes, sources: Sequence[Source]) -> Sequence[Image]:
    """Of the pieces, joined. The weights are views of `content`."""
    start = int.from_bytes(content[:_LENGTH_BYTES])
    weights = memoryview(content)[start:]

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int | tuple[int, int]) -> Source | memoryview:
            return sources[place] if isinstance(place, int) else weights[slice(*place)]

    images: Sequence[Image] = Unpickler(io.BytesIO(content[_LENGTH_BYTES:start])).load()
    return images


def _reduce_op(op: Operation) -> Any:
    """A print, or a call of the runner, and the function that this names."""
    types = [[each.type for each in values] for values in (op.operands, op.results)]
    fields = op.definition, *types, op.props, op.attrs, op.loc, len(op.regions)
    return _lone_op, (*fields, func.callee(op) if op.name == "func.call" else None)


def _lone_op(
    definition: OpDef,
    operands: list[Type],
    results: list[Type],
    props: dict[str, Any],
    attrs: dict[str, Any],
    loc: Location | None,
    region_count: int,
    callee: Operation | None,
) -> Operation:
    """An op with empty regions, in a module that holds only it and its callee."""
    values, regions = [Value(t, None) for t in operands], [Region() for _ in range(region_count)]
    op = Operation(definition, values, results, props, loc, regions)
    op.attrs.update(attrs)
    if callee is not None:
        body = create("builtin.module", regions=[Region([Block()])]).body
        body.insert(callee.clone())
        body.insert(op)
    return op
