"""StableHLO's kinds of properties. Each also reads the spellings of `mhlo`, back to 2021."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ... import ir
from ...ir import Attribute, Prop
from ...ir.floats import FORMATS
from ..common import props

Axes = tuple[int, ...]

_DIALECTS = ("stablehlo", "mhlo", "chlo")
_FIELD = re.compile(r"\s*(\w+)\s*=\s*(\[[^\]]*\]|-?\d+)\s*(?:,|\Z)")
_LAYOUTS = re.compile(r"\[([^\]]*)\]\s*x\s*\[([^\]]*)\]\s*->\s*\[([^\]]*)\]")
_LONGEST_LIST = 4096  # A splat could otherwise stand for any number of entries.


class DotDimensions(NamedTuple):
    lhs_batching_dimensions: Axes = ()
    rhs_batching_dimensions: Axes = ()
    lhs_contracting_dimensions: Axes = ()
    rhs_contracting_dimensions: Axes = ()


class DotAlgorithm(NamedTuple):
    lhs_precision_type: ir.FloatType
    rhs_precision_type: ir.FloatType
    accumulation_type: ir.FloatType
    lhs_component_count: int
    rhs_component_count: int
    num_primitive_operations: int
    allow_imprecise_accumulation: bool


class GatherDimensions(NamedTuple):
    offset_dims: Axes = ()
    collapsed_slice_dims: Axes = ()
    operand_batching_dims: Axes = ()
    start_indices_batching_dims: Axes = ()
    start_index_map: Axes = ()
    index_vector_dim: int = 0


class ScatterDimensions(NamedTuple):
    """Field by field, the mirror image of `GatherDimensions`."""

    update_window_dims: Axes = ()
    inserted_window_dims: Axes = ()
    input_batching_dims: Axes = ()
    scatter_indices_batching_dims: Axes = ()
    scatter_dims_to_operand_dims: Axes = ()
    index_vector_dim: int = 0


class ConvDimensions(NamedTuple):
    input_batch_dimension: int = 0
    input_feature_dimension: int = 0
    input_spatial_dimensions: Axes = ()
    kernel_input_feature_dimension: int = 0
    kernel_output_feature_dimension: int = 0
    kernel_spatial_dimensions: Axes = ()
    output_batch_dimension: int = 0
    output_feature_dimension: int = 0
    output_spatial_dimensions: Axes = ()

    def layouts(self) -> list[Axes]:
        """The axes of the input, the kernel and the output: the two named ones, then space."""
        fields: Sequence[Any] = self
        return [(fields[i], fields[i + 1], *fields[i + 2]) for i in (0, 3, 6)]

    def spell(self) -> str:
        texts = []
        for letters, axes in zip(("bf", "io", "bf"), self.layouts()):
            labels = dict(zip(axes, [*letters, *map(str, range(len(axes) - 2))]))
            texts.append(f"[{', '.join(labels[axis] for axis in sorted(labels))}]")
        return "{}x{}->{}".format(*texts)

    @classmethod
    def read(cls, text: str) -> ConvDimensions:
        """From `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`."""
        match = _LAYOUTS.fullmatch(text.strip())
        if match is None:
            raise ValueError
        fields: list[Any] = []
        for letters, written in zip(("bf", "io", "bf"), match.groups()):
            labels = [label.strip() for label in written.split(",")]
            fields += map(labels.index, letters)
            fields.append(tuple(labels.index(str(n)) for n in range(len(labels) - 2)))
        return cls(*fields)


def _integers(attribute: Attribute) -> Axes:
    if isinstance(attribute, ir.DenseArrayAttr) and isinstance(attribute.element, ir.IntegerType):
        return attribute.values
    dense = props.require(attribute, ir.DenseAttr)
    props.require(dense.type.element, ir.IntegerType)
    if dense.type.element_count > _LONGEST_LIST:
        raise ValueError
    return tuple(int(value.real) for value in dense.values())


def _pairs(attribute: Attribute) -> tuple[tuple[int, int], ...]:
    if props.require(attribute, ir.DenseAttr).type.shape[1:] != (2,):
        raise ValueError
    flat = _integers(attribute)
    return tuple(zip(flat[::2], flat[1::2]))


def _body(attribute: Attribute, kind: str) -> str:
    """What follows `kind` in `#dialect.kind<...>` or `#dialect<kind ...>`."""
    found = props.require(attribute, ir.DialectAttr)
    dialect, _, name = found.name.partition(".")
    body = found.body[1:-1].strip().strip('"')
    if not name:
        name, _, body = body.partition(" ")
    if dialect not in _DIALECTS or name != kind:
        raise ValueError
    return body.strip()


def enum(kind: str, cases: Sequence[str], dialect: str = "stablehlo") -> Prop:
    def decode(attribute: Attribute) -> str:
        text = attribute.value if isinstance(attribute, ir.StringAttr) else _body(attribute, kind)
        return cases[cases.index(text)]

    return props.prefixed_enum(dialect, kind, cases)._replace(decode=decode)


def _fields(attribute: Attribute, kind: str) -> dict[str, int | Axes]:
    if isinstance(attribute, ir.DictAttr):
        return {
            key: value.value if isinstance(value, ir.IntegerAttr) else _integers(value)
            for key, value in attribute.items
        }
    body = _body(attribute, kind).removeprefix("raw")
    if _FIELD.sub("", body).strip():
        raise ValueError
    return {
        key: tuple(map(int, filter(str.strip, text[1:-1].split(",")))) if "[" in text else int(text)
        for key, text in _FIELD.findall(body)
    }


def _record(kind: str, record: Any) -> Prop:
    """`#stablehlo.kind<field = [1, 2], other = 3>`, as a named tuple."""
    defaults = record._field_defaults

    def decode(attribute: Attribute) -> Any:
        fields = _fields(attribute, kind)
        if any(type(value) is not type(defaults.get(key)) for key, value in fields.items()):
            raise ValueError
        return record(**fields)

    def encode(value: Any) -> Attribute:
        fields = (
            f"{key} = {list(item) if isinstance(item, tuple) else item}"
            for key, item in value._asdict().items()
            if item != defaults[key]
        )
        return ir.DialectAttr(f"stablehlo.{kind}", f"<{', '.join(fields)}>")

    return Prop(f"#stablehlo.{kind} with any of {', '.join(defaults)}", decode, encode)


def _conv_dimensions(attribute: Attribute) -> Any:
    if isinstance(attribute, ir.DialectAttr) and (body := _body(attribute, "conv"))[:1] == "[":
        return ConvDimensions.read(body)
    return _record("conv", ConvDimensions).decode(attribute)


def _dot_algorithm(attribute: Attribute) -> DotAlgorithm:
    pairs = [entry.split("=") for entry in _body(attribute, "dot_algorithm").split(",")]
    fields = {key.strip(): text.strip() for key, text in pairs}
    if len(fields) != len(pairs) or set(fields) != set(DotAlgorithm._fields):
        raise ValueError
    texts = [fields[key] for key in DotAlgorithm._fields]
    if any(name not in FORMATS for name in texts[:3]) or min(map(int, texts[3:6])) < 1:
        raise ValueError
    values: list[Any] = [*map(ir.FloatType, texts[:3]), *map(int, texts[3:6])]
    return DotAlgorithm._make([*values, bool(("false", "true").index(texts[6]))])


def _spell_algorithm(algorithm: DotAlgorithm) -> str:
    fields = (
        f"{key} = {str(item).lower() if isinstance(item, bool) else item}"
        for key, item in algorithm._asdict().items()
    )
    return f"<{', '.join(fields)}>"


AXES = props.I64_ARRAY._replace(decode=_integers)
OPTIONAL_AXES = AXES.optional()
FLAGS = Prop(
    "array of booleans",
    lambda attribute: tuple(map(bool, _integers(attribute))),
    lambda flags: ir.DenseArrayAttr(ir.I1, flags),
    lambda parser: tuple(
        bool(("false", "true", "0", "1").index(word) % 2)
        for word in parser.delimited("[", parser.advance)
    ),
    lambda _, flags: str(list(flags)).lower(),
).optional()
PADDING = Prop(
    "list of pairs of integers",
    _pairs,
    lambda pairs: ir.DenseAttr.from_values(
        (amount for pair in pairs for amount in pair), ir.TensorType((len(pairs), 2), ir.I64)
    ),
    lambda parser: tuple(
        (low, high)
        for low, high in parser.delimited(
            "[", lambda: parser.delimited("[", lambda: parser.integer(64))
        )
    ),
    lambda _, pairs: str(list(map(list, pairs))),
).optional()
FALSE_BY_DEFAULT = props.BOOL.defaulting_to(False)
DOT = _record("dot", DotDimensions)
ALGORITHM = Prop(
    "#stablehlo.dot_algorithm of three float types, three positive counts and a boolean",
    _dot_algorithm,
    lambda value: ir.DialectAttr("stablehlo.dot_algorithm", _spell_algorithm(value)),
    lambda parser: _dot_algorithm(
        ir.DialectAttr("stablehlo.dot_algorithm", parser.balanced())
        if parser.token == "<"
        else parser.attribute()
    ),
    lambda _, value: _spell_algorithm(value),
).optional()
GATHER = _record("gather", GatherDimensions)
SCATTER = _record("scatter", ScatterDimensions)
CONV = Prop(
    "layouts such as [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]",
    _conv_dimensions,
    lambda value: ir.DialectAttr("stablehlo.conv", f"<{value.spell()}>"),
)
_PRECISION = enum("precision", ("DEFAULT", "HIGH", "HIGHEST"))
PRECISIONS = props.array_of(_PRECISION)._replace(
    parse=lambda parser: tuple(
        _PRECISION.decode(ir.StringAttr(word)) for word in parser.delimited("[", parser.keyword)
    ),
    show=lambda _, words: f"[{', '.join(words)}]",
    required=False,
)


def comparison_props(dialect: str) -> dict[str, Prop]:
    types = ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED")
    return {
        "comparison_direction": enum(
            "comparison_direction", ("EQ", "NE", "GE", "GT", "LE", "LT"), dialect
        ),
        "compare_type": enum("comparison_type", types, dialect).optional(),
    }
