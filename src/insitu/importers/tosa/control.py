"""Constants, branches, loops and variables."""

from __future__ import annotations

from typing import Any

from ... import ir
from ...dialects import ml_program, tensor
from ...dialects.tosa.control import variable_type
from ...interpret.rules import Unsupported
from ...interpret.values import from_attribute, to_attribute
from ...ir import DenseAttr, Operation, TensorType, TypedAttr
from ...ir.symbols import lookup, rename
from .. import arrays as xp
from ..arrays import Array
from ..arrays.folding import MOST_FOLDED
from .conversion import Site, rule
from .types import held_as


def _entries(site: Site, values: TypedAttr, element: ir.Type) -> Any:
    """A quantized type has its integers in the attribute, signless and perhaps narrower."""
    given = values.type.element
    are_integers = isinstance(given, ir.IntegerType) and isinstance(element, ir.IntegerType)
    fits = are_integers and ir.bit_width(given) <= ir.bit_width(element)
    site.require(fits or given is element, f"has values of '{given}' for '{element}'")
    try:
        return from_attribute(values)
    except Unsupported as error:
        raise site.op.error(str(error)) from None


@rule("const")
def _const(site: Site, *, values: TypedAttr) -> Array:
    entries = _entries(site, values, site.op.result.type.element)
    if isinstance(values, DenseAttr) and values.is_splat and entries.size > MOST_FOLDED:
        return site.builder.constant(entries.flat[0], site.element).broadcast_to(entries.shape)
    if isinstance(values, DenseAttr | ir.DenseResourceAttr):
        site.builder.written[id(entries)] = entries, values
    return site.builder.constant(entries, site.element)


@rule("custom")
def _custom(site: Site, *_: Array, operator_name: str, domain_name: str, **__: str) -> Array:
    raise site.op.error(f"calls '{operator_name}' of '{domain_name}', which has no definition")


def _condition(site: Site, x: Array) -> Array:
    site.require(x.element is ir.I1, "needs a condition of 'i1'")
    return x.reshape([])


def _require_elements(site: Site, arrays: list[Array]) -> list[Array]:
    for x, result in zip(arrays, site.op.results):
        type = result.type
        fits = x.element is held_as(type.element) and (ir.is_unranked(type) or x.ndim == type.rank)
        site.require(fits, f"yields a value that does not fit '{type}'")
    return arrays


@rule("cond_if")
def _if(site: Site, condition: Array, *inputs: Array) -> list[Array]:
    ranks = set()

    def branch(side: int) -> list[Array]:
        found = _require_elements(site, site.emit(site.op.regions[side].blocks[0], inputs))
        ranks.add(tuple(x.ndim for x in found))
        site.require(len(ranks) == 1, "yields values of different ranks from its branches")
        return found

    return xp.cond(_condition(site, condition), lambda: branch(0), lambda: branch(1))


@rule("while_loop")
def _while(site: Site, *inputs: Array) -> list[Array]:
    test, body = (region.blocks[0] for region in site.op.regions)
    count = len(inputs)
    spare = [] if inputs else [site.builder.array(0, ir.I32)]  # It works on variables alone.
    return xp.while_loop(
        lambda state: _condition(site, *site.emit(test, state[:count])),
        lambda state: [*_require_elements(site, site.emit(body, state[:count])), *spare],
        [*inputs, *spare],
    )[:count]


def _state_type(variable: Operation) -> TensorType:
    type = variable.props["type"] if variable.name == ml_program.GLOBAL else variable_type(variable)
    return TensorType(type.shape, held_as(type.element))


@rule("variable")
def _variable(
    site: Site, *, sym_name: str, initial_value: TypedAttr | None, **_: Any
) -> list[Array]:
    type, declared = _state_type(site.op), variable_type(site.op)
    site.require(type.is_static, "needs a static shape, as all state does")
    if initial_value is not None:
        given = initial_value.type
        site.require(given is declared, f"has an initial value of type '{given}' for '{declared}'")
        if given is not type:
            entries = site.builder.constant(
                _entries(site, initial_value, given.element), type.element
            )
            initial_value = to_attribute(entries.entries, type)
    rename(site.op, "")  # The global takes over the name.
    site.builder.op(
        ml_program.GLOBAL,
        sym_name=sym_name,
        type=type,
        is_mutable=True,
        value=initial_value,
        sym_visibility="private",
    )
    return []


def _type_of(site: Site, name: str) -> TensorType:
    variable = lookup(site.builder.function, name)
    assert variable is not None
    return _state_type(variable)


@rule("variable_read")
def _read(site: Site, *, name: str) -> Array:
    symbol: dict[str, Any] = {"global": name}
    type = _type_of(site, name)
    return site.builder.wrap(site.builder.value(ml_program.LOAD, [], type, **symbol))


@rule("variable_write")
def _write(site: Site, x: Array, *, name: str) -> list[Array]:
    symbol: dict[str, Any] = {"global": name}
    type = _type_of(site, name)
    site.require(x.element is type.element, f"writes '{x.element}' to a variable of '{type}'")
    sizes = [ours if n is None else n for n, ours in zip(type.shape, x.shape)]
    site.require(x.ndim == type.rank, f"writes a tensor of rank {x.ndim} to a variable of '{type}'")
    value = tensor.cast(site.builder, x.with_shape(sizes).value, type)
    site.builder.op(ml_program.STORE, [value], **symbol)
    return []
