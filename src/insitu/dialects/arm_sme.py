"""The arm_sme dialect: square tiles of the ZA array, their slices, and outer products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import ir
from ..ir import Constraint, Derived, Operation, Type, define
from ..syntax import Directive, OpState, Parser, Printer
from .common import props
from .common.constraints import ANY, INDEX, INDICES, RANKED_MEMREF, of_rank, optional
from .common.shapes import element_of
from .vector.lengths import GRANULE_BITS
from .vector.types import MASK, RANKED, vectors

ELEMENTS = frozenset(
    {ir.I8, ir.I16, ir.I32, ir.I64, ir.IntegerType(128), ir.F16, ir.BF16, ir.F32, ir.F64}
)
LANES = {"byte": 16, "half": 8, "word": 4, "double": 2}

# On an op, once tiles are allocated. Numbers from `IN_MEMORY` up stand for spilled tiles.
TILE_ID = "tile_id"
SOURCE_ID = "insitu.source_tile_id"  # On a copy, whose own number is that of its result.
IN_MEMORY = 16

# On a function: it is called in streaming mode; it enters that mode itself; it has ZA to itself.
STREAMING, LOCALLY_STREAMING, NEW_ZA = "arm_streaming", "arm_locally_streaming", "arm_new_za"


class Widening(NamedTuple):
    """A sum of `ways` outer products, whose factors are interleaved in narrower elements."""

    ways: int
    extensions: tuple[str, str]  # The arith ops that widen the left and right factors.
    kind: str
    inputs: tuple[Type, ...]


_FAMILIES = (
    ("f", 2, ("extf", "extf"), (ir.F16, ir.BF16)),
    ("s", 2, ("extsi", "extsi"), (ir.I16,)),
    ("u", 2, ("extui", "extui"), (ir.I16,)),
    ("s", 4, ("extsi", "extsi"), (ir.I8, ir.I16)),
    ("u", 4, ("extui", "extui"), (ir.I8, ir.I16)),
    ("su", 4, ("extsi", "extui"), (ir.I8, ir.I16)),
    ("us", 4, ("extui", "extsi"), (ir.I8, ir.I16)),
)
WIDENING = {
    f"arm_sme.{prefix}mop{kind[0]}_{ways}way": Widening(
        ways, (f"arith.{left}", f"arith.{right}"), kind, inputs
    )
    for prefix, ways, (left, right), inputs in _FAMILIES
    for kind in ("add", "sub")
}
PRODUCTS = ("arm_sme.outerproduct", *WIDENING)
_PLAIN_FEATURES: dict[Type, str] = {
    ir.F32: "sme",
    ir.F64: "sme-f64f64",
    ir.F16: "sme-f16f16",
    ir.BF16: "sme-b16b16",
}


def side(element: Type) -> int:
    """The rows of a tile, and the lanes of each, when `vscale` is 1."""
    return GRANULE_BITS // ir.bit_width(element)


def tile_of(element: Type) -> ir.VectorType:
    return ir.VectorType([side(element)] * 2, element, [True, True])


def slice_of(element: Type) -> ir.VectorType:
    return ir.VectorType([side(element)], element, [True])


def is_tile(type: Type) -> bool:
    return (
        isinstance(type, ir.VectorType)
        and type.element in ELEMENTS
        and type is tile_of(type.element)
    )


def tile_type(op: Operation) -> Type:
    return next(value.type for value in (*op.results, *op.operands) if is_tile(value.type))


def widening_for(kind: str, extensions: object, source: Type, result: Type) -> str | None:
    """The op that sums products of factors which those two ops extend."""
    for name, form in WIDENING.items():
        is_alike = (form.kind, form.extensions) == (kind, extensions) and source in form.inputs
        if is_alike and ir.bit_width(source) * form.ways == ir.bit_width(result):
            return name
    return None


def feature_for(name: str, source: Type) -> str | None:
    """LLVM's feature for a product of such elements, or None if no instruction computes it.

    The one for pairs of bf16 does not: it takes subnormal numbers for zero, and rounds to odd.
    """
    if name not in WIDENING:
        return _PLAIN_FEATURES.get(source)
    if source not in WIDENING[name].inputs or source is ir.BF16:
        return None
    return "sme" if source is not ir.I16 else "sme2" if WIDENING[name].ways == 2 else "sme-i16i64"


def _from_element(source: str, make: Callable[[Type], Type]) -> Derived:
    def compute(type: Type) -> Type:
        if type.element not in ELEMENTS:
            raise ValueError(f"no SME tile holds elements of type '{type.element}'")
        return make(type.element)

    return Derived((source,), compute)


def _mask_for(source: str) -> Derived:
    def compute(type: Type) -> Type:
        if not isinstance(type, ir.VectorType):
            raise ValueError(f"expects a vector, but got '{type}'")
        return type.with_element(ir.I1)

    return Derived((source,), compute)


_TILE = Constraint("a vector type that fits into a SME tile", is_tile)
_SLICE = vectors(
    "a vector type that matches the size of a SVE vector",
    lambda type: type.element in ELEMENTS and type is slice_of(type.element),
)
_MATRIX = of_rank(RANKED_MEMREF, 2)
_SLICE_MASK = _from_element("tile", lambda element: slice_of(element).with_element(ir.I1))
_LAYOUT = props.dialect_enum("arm_sme.layout", ("horizontal", "vertical"))


def _verify(op: Operation) -> None:
    number = op.attrs.get(TILE_ID)
    if number is not None and not (isinstance(number, ir.IntegerAttr) and number.type is ir.I32):
        raise op.error("tile ID should be a 32-bit signless integer")
    groups = op.groups()
    if "base" in groups:
        base = groups["base"][0].type
        if base.element is not tile_type(op).element:
            raise op.error("requires the same element type in the tile and the memref")
        if len(groups["indices"]) != base.rank:
            raise op.error(f"requires {base.rank} indices")
    for first, second in (("padding", "mask"), ("lhsMask", "rhsMask")):
        if first in groups and len(groups[first]) != len(groups[second]):
            raise op.error(f"both `{first}` and `{second}` should be provided or neither")
    if found := WIDENING.get(op.name):
        source, result = op.operands[0].type.element, op.result.type.element
        wider = (
            ir.F32
            if source in (ir.F16, ir.BF16)
            else ir.IntegerType(ir.bit_width(source) * found.ways)
        )
        if source not in found.inputs or result is not wider:
            raise op.error(f"cannot sum {found.ways} products of '{source}' into '{result}'")


def _declare(name: str, **fields: Any) -> None:
    traits = [] if "effects" in fields else [ir.PURE]
    define(f"arm_sme.{name}", traits=traits, verify=_verify, **fields)


def _declare_laid_out(name: str, head: str, tail: str, **fields: Any) -> None:
    """An op on the rows or the columns of a tile: `head layout<vertical> {attributes} : tail`."""
    format = f"{head} [[ layout ~ $layout^ ]] attrs : {tail}"
    _declare(name, props={"layout": _LAYOUT.defaulting_to("horizontal")}, format=format, **fields)


_declare("get_tile", results={"tile": _TILE}, format="attrs : type($tile)")
_declare("zero", results={"res": _TILE}, format="attrs : type($res)")
_declare(
    "copy_tile",
    operands={"tile": "result"},
    results={"result": _TILE},
    format="$tile attrs : type($result)",
)
_declare_laid_out(
    "tile_load",
    operands={
        "base": _MATRIX,
        "indices": INDICES,
        "padding": optional(ANY),
        "mask": optional(MASK),
    },
    results={"result": _TILE},
    types={"padding": element_of("result"), "mask": _mask_for("result")},
    effects=ir.MemoryEffects(reads=("base",)),
    head="$base [ $indices ] [[ , $padding , $mask^ ]]",
    tail="type($base) , type($result)",
)
_declare_laid_out(
    "tile_store",
    operands={"valueToStore": _TILE, "base": _MATRIX, "indices": INDICES, "mask": optional(MASK)},
    types={"mask": _mask_for("valueToStore")},
    effects=ir.MemoryEffects(writes=("base",)),
    head="$valueToStore , $base [ $indices ] [[ , $mask^ ]]",
    tail="type($base) , type($valueToStore)",
)
_declare_laid_out(
    "load_tile_slice",
    operands={"base": RANKED_MEMREF, "mask": MASK, "tile": _TILE}
    | {"indices": INDICES, "tile_slice_index": INDEX},
    results={"result": _TILE},
    types={"tile": "result", "mask": _SLICE_MASK},
    effects=ir.MemoryEffects(reads=("base",)),
    head="$base [ $indices ] , $mask , $tile , $tile_slice_index",
    tail="type($base) , type($mask) , type($result)",
)
_declare_laid_out(
    "store_tile_slice",
    operands={"tile": _TILE, "tile_slice_index": INDEX, "mask": MASK}
    | {"base": RANKED_MEMREF, "indices": INDICES},
    types={"mask": _SLICE_MASK},
    effects=ir.MemoryEffects(writes=("base",)),
    head="$tile , $tile_slice_index , $mask , $base [ $indices ]",
    tail="type($base) , type($mask) , type($tile)",
)
_declare_laid_out(
    "insert_tile_slice",
    operands={
        "vector": _from_element("tile", slice_of),
        "tile": "result",
        "tile_slice_index": INDEX,
    },
    results={"result": _TILE},
    head="$vector , $tile [ $tile_slice_index ]",
    tail="type($vector) into type($result)",
)
_declare_laid_out(
    "extract_tile_slice",
    operands={"tile": _TILE, "tile_slice_index": INDEX},
    results={"result": _from_element("tile", slice_of)},
    head="$tile [ $tile_slice_index ]",
    tail="type($result) from type($tile)",
)
define(
    "arm_sme.streaming_vl",
    results={"result": INDEX},
    props={"type_size": props.dialect_enum("arm_sme.type_size", tuple(LANES))},
    traits=[ir.PURE],
    format="$type_size attrs",
)

_KIND = props.dialect_enum("arm_sme.kind", ("add", "sub")).defaulting_to("add")
_CLAUSES = {"acc": ("acc",), "masks": ("lhsMask", "rhsMask")}


def _parse_clauses(parser: Parser, state: OpState) -> None:
    """They may come in any order."""
    left = [*_CLAUSES, *state.definition.props]
    while (word := parser.token) in left:
        left.remove(word)
        parser.expect(word)
        if word == "kind":
            parser.prop(state, "kind")
            continue
        for opening, name in zip("(,", _CLAUSES[word]):
            parser.expect(opening)
            state.operands[name] = [parser.operand()]
        parser.expect(")")


def _show_clauses(printer: Printer, op: Operation) -> str:
    text = " kind<sub>" if op.props.get("kind") == "sub" else ""
    for word, names in _CLAUSES.items():
        if op.optional(names[0]):
            text += f" {word}({', '.join(printer.name(op.operand(name)) for name in names)})"
    return text


def _declare_product(name: str, result: str, types: dict[str, Derived], **fields: Any) -> None:
    masks = {"lhsMask": _mask_for("lhs"), "rhsMask": _mask_for("rhs")}
    _declare(
        name,
        operands={"lhs": _SLICE, "rhs": RANKED}
        | {"lhsMask": optional(MASK), "rhsMask": optional(MASK), "acc": optional(_TILE)},
        results={"result": _TILE},
        types={"rhs": "lhs", "acc": "result", **masks, **types},
        format=[
            "$lhs , $rhs",
            Directive(_parse_clauses, _show_clauses, tuple(fields.get("props", ())), spaced=False),
            f"attrs : type($lhs) , type($rhs) {result}",
        ],
        **fields,
    )


_declare_product(
    "outerproduct", "", {"result": _from_element("lhs", tile_of)}, props={"kind": _KIND}
)
for _name in WIDENING:
    _declare_product(_name.removeprefix("arm_sme."), "into type($result)", {})
