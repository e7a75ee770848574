"""A `.tflite` file as plain records. Every index in them is checked, and no weight is copied."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tflite

from ... import limits
from ...errors import InputError, printable
from ...interpret.values import Array as NumPy

_Item = TypeVar("_Item")

_VERSION = 3
_NO_OPTIONS = re.compile("Init|GetRootAs.*|.*(BufferHasIdentifier|Length|IsNone)")


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int)}


_OPS, _TYPES = _names(tflite.BuiltinOperator), _names(tflite.TensorType)
_OPTIONS = _names(tflite.BuiltinOptions)
_INDEX_VECTORS = _names(tflite.SparseIndexVector)


class Level(NamedTuple):
    """One axis of a sparse tensor: dense with a size, or else as compressed rows."""

    size: int
    segments: NumPy | None
    indices: NumPy | None


class Sparsity(NamedTuple):
    order: Sequence[int]  # The axes from the outermost on. Those within a block come last.
    blocked: Sequence[int]  # The axis that each axis of a block divides.
    levels: Sequence[Level]


class Tensor(NamedTuple):
    name: str
    type: str  # As the schema names it, in lower case.
    shape: tuple[int, ...]
    open_axes: tuple[int, ...]  # Those that its `shape_signature` leaves open.
    data: memoryview | None
    scales: NumPy  # None, one, or one for each index along `axis`.
    zeros: NumPy
    axis: int
    is_variable: bool
    sparsity: Sparsity | None


class Operator(NamedTuple):
    name: str
    is_custom: bool
    inputs: Sequence[int]  # -1 for one that is left out.
    outputs: Sequence[int]
    options: dict[str, Any]  # By the schema's names.


class Subgraph(NamedTuple):
    name: str
    tensors: Sequence[Tensor]
    inputs: Sequence[int]
    outputs: Sequence[int]
    operators: Sequence[Operator]


class Signature(NamedTuple):
    name: str
    subgraph: int
    inputs: dict[int, str]  # The names of tensors.
    outputs: dict[int, str]


class File(NamedTuple):
    subgraphs: Sequence[Subgraph]
    signatures: Sequence[Signature]
    has_outside_buffers: bool


class _Damaged(Exception):
    pass


def read_file(name: str, data: bytes) -> File:
    if data[4:8] != b"TFL3":
        raise InputError(f"'{name}' is no TFLite model: it lacks the mark 'TFL3'")
    try:
        return _Reader(data).file()
    except _Damaged as error:
        raise InputError(f"'{name}' is damaged: {error}") from None
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise InputError(f"'{name}' is truncated or damaged: an offset leads out of it") from None


def _require(condition: object, message: str) -> None:
    if not condition:
        raise _Damaged(message)


def _at(items: Sequence[_Item], index: int, what: str) -> _Item:
    _require(0 <= index < len(items), f"it names {what} {index}, and has {len(items)}")
    return items[index]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data)
        # Tables may share their parts, so a short file could otherwise take any time to read.
        self._allowance = limits.UNPACKED_RATIO * len(data)

    def _spend(self, count: int) -> None:
        self._allowance -= count
        _require(self._allowance >= 0, "its lists are longer than the file can hold")

    def _tables(self, owner: Any, field: str) -> Iterator[Any]:
        count = getattr(owner, f"{field}Length")()
        self._spend(16 * count)
        return map(getattr(owner, field), range(count))

    def _numbers(self, owner: Any, field: str, dtype: type = np.int64) -> NumPy:
        if owner is None or getattr(owner, f"{field}IsNone")():
            return np.zeros(0, dtype)
        found = getattr(owner, f"{field}AsNumpy")()
        self._spend(len(found))
        return np.asarray(found, dtype)

    def _integers(self, owner: Any, field: str) -> tuple[int, ...]:
        return tuple(self._numbers(owner, field).tolist())

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def file(self) -> File:
        model = self._model
        _require(model.Version() == _VERSION, f"its schema has the version {model.Version()}")
        buffers = list(map(self._buffer, self._tables(model, "Buffers"))) or [None]
        codes = list(map(self._code, self._tables(model, "OperatorCodes")))
        graphs = [self._subgraph(g, buffers, codes) for g in self._tables(model, "Subgraphs")]
        _require(graphs, "it has no subgraph")
        signatures = [self._signature(s, graphs) for s in self._tables(model, "SignatureDefs")]
        is_distinct = len({each.name for each in signatures}) == len(signatures)
        _require(is_distinct, "two signatures have one name")
        is_outside = any(each.Offset() > 1 for each in self._tables(model, "Buffers"))
        return File(graphs, signatures or [Signature("main", 0, {}, {})], is_outside)

    def _buffer(self, buffer: Any) -> memoryview | None:
        """An offset above 1 says that the bytes lie after the flatbuffer."""
        if (start := buffer.Offset()) > 1:
            end = start + buffer.Size()
            _require(end <= len(self._data), f"a buffer ends at byte {end}, after the file does")
            return memoryview(self._data)[start:end] or None
        return buffer.DataAsNumpy().data if buffer.DataLength() else None

    def _code(self, code: Any) -> tuple[str, bool]:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return printable(self._text(code.CustomCode())), True
        return _OPS.get(number, f"builtin op {number}"), False

    def _subgraph(
        self, graph: Any, buffers: Sequence[memoryview | None], codes: Sequence[tuple[str, bool]]
    ) -> Subgraph:
        tensors = [self._tensor(each, buffers) for each in self._tables(graph, "Tensors")]

        def listed(owner: Any, field: str, is_optional: bool = False) -> Sequence[int]:
            found = self._integers(owner, field)
            for index in found:
                if not (is_optional and index == -1):
                    _at(tensors, index, "tensor")
            return found

        operators = [
            Operator(
                *_at(codes, op.OpcodeIndex(), "operator code"),
                listed(op, "Inputs", is_optional=True),
                listed(op, "Outputs"),
                self._options(op),
            )
            for op in self._tables(graph, "Operators")
        ]
        ports = listed(graph, "Inputs"), listed(graph, "Outputs")
        return Subgraph(self._text(graph.Name()), tensors, *ports, operators)

    def _tensor(self, tensor: Any, buffers: Sequence[memoryview | None]) -> Tensor:
        name, shape = self._text(tensor.Name()), self._integers(tensor, "Shape")
        _require(len(shape) <= limits.RANK, f"the tensor {name!r} has over {limits.RANK} axes")
        count = np.prod([max(size, 1) for size in shape], dtype=object)
        is_possible = min(shape, default=0) >= -1 and count < limits.ADDRESSABLE_BYTES
        _require(is_possible, f"the tensor {name!r} has the shape {list(shape)}")
        signature = self._integers(tensor, "ShapeSignature")[: len(shape)] or shape
        quantization, sparsity = tensor.Quantization(), tensor.Sparsity()
        has_details = quantization is not None and quantization.DetailsType()
        kind = _TYPES.get(tensor.Type(), f"number {tensor.Type()}").lower()
        return Tensor(
            name,
            f"{kind} with a custom or blockwise quantization" if has_details else kind,
            tuple(map(abs, shape)),
            tuple(axis for axis, size in enumerate(signature) if size < 0),
            _at(buffers, tensor.Buffer(), "buffer"),
            self._numbers(quantization, "Scale", np.float32),
            self._numbers(quantization, "ZeroPoint"),
            0 if quantization is None else quantization.QuantizedDimension(),
            tensor.IsVariable(),
            sparsity and self._sparsity(sparsity),
        )

    def _sparsity(self, sparsity: Any) -> Sparsity:
        def indices(level: Any, field: str) -> NumPy | None:
            if level.Format() == tflite.DimensionType.DENSE:
                return None
            vector = _member(
                _INDEX_VECTORS, getattr(level, f"{field}Type")(), getattr(level, field)()
            )
            return self._numbers(vector, "Values")

        levels = [
            Level(each.DenseSize(), indices(each, "ArraySegments"), indices(each, "ArrayIndices"))
            for each in self._tables(sparsity, "DimMetadata")
        ]
        order, blocked = (self._integers(sparsity, f) for f in ("TraversalOrder", "BlockMap"))
        return Sparsity(order, blocked, levels)

    def _options(self, op: Any) -> dict[str, Any]:
        table, found = _member(_OPTIONS, op.BuiltinOptionsType(), op.BuiltinOptions()), {}
        fields = {} if table is None else vars(type(table))
        for field in fields:
            if field[0] == "_" or field.endswith("AsNumpy") or _NO_OPTIONS.fullmatch(field):
                continue
            is_list = f"{field}AsNumpy" in fields
            value = self._integers(table, field) if is_list else getattr(table, field)()
            name = re.sub("(?<=.)(?=[A-Z])", "_", field).lower()
            found[name] = self._text(value) if isinstance(value, bytes | None) else value
        return found

    def _signature(self, signature: Any, graphs: Sequence[Subgraph]) -> Signature:
        _at(graphs, signature.SubgraphIndex(), "subgraph")
        inputs, outputs = (
            {each.TensorIndex(): self._text(each.Name()) for each in self._tables(signature, field)}
            for field in ("Inputs", "Outputs")
        )
        name = self._text(signature.SignatureKey()) or "main"
        return Signature(name, signature.SubgraphIndex(), inputs, outputs)


def _member(kinds: dict[int, str], code: int, table: Any) -> Any:
    """Of a union, or None."""
    if table is None or not code or code not in kinds:
        return None
    found = getattr(tflite, kinds[code])()
    found.Init(table.Bytes, table.Pos)
    return found
