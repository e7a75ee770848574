"""Branches, loops and resource variables."""

from __future__ import annotations

from collections.abc import Sequence

from .... import ir
from ....analysis.indices import Linear
from ... import arrays as xp
from ...arrays import Array
from ...arrays.folding import Known
from ...arrays.loops import Trip, scan
from ..site import Item, Scaled, Site, rule
from ..variables import Handle


def _truth(site: Site, items: Sequence[Item]) -> Array:
    x = items[0] if len(items) == 1 else None
    if not isinstance(x, Array) or x.element is not ir.I1:
        raise site.error("needs a condition that is one bool")
    return x.reshape([])


def _arrays(items: Sequence[Item]) -> list[Array]:
    return [x for x in items if isinstance(x, Array)]


def _among(model: Sequence[Item], arrays: Sequence[Array]) -> list[Item]:
    """Only arrays pass through a region. The handles are those of `model`."""
    rest = iter(arrays)
    return [x if isinstance(x, Handle) else next(rest) for x in model]


def _require_same_handles(site: Site, *lists: Sequence[Item]) -> None:
    handles = {tuple(x if isinstance(x, Handle) else None for x in items) for items in lists}
    site.require(len(handles) == 1, "has subgraphs whose results or resources do not match")


@rule("IF")
def _if(
    site: Site,
    condition: Array,
    *inputs: Item,
    then_subgraph_index: int = 0,
    else_subgraph_index: int = 0,
) -> list[Item]:
    truth, given = _truth(site, [condition]), list[list[Item]]()
    if isinstance(truth, Known):
        return site.emitter.emit(
            then_subgraph_index if truth.entries else else_subgraph_index, inputs
        )

    def branch(number: int) -> list[Array]:
        given.append(site.emitter.emit(number, inputs))
        _require_same_handles(site, *given)
        return _arrays(given[-1])

    found = xp.cond(truth, lambda: branch(then_subgraph_index), lambda: branch(else_subgraph_index))
    return _among(given[0], found)


@rule("WHILE")
def _while(
    site: Site, *inputs: Item, cond_subgraph_index: int = 0, body_subgraph_index: int = 0
) -> list[Item]:
    def goes_on(items: Sequence[Item]) -> Array:
        return _truth(site, site.emitter.emit(cond_subgraph_index, items))

    def body(counter: Linear, carried: list[Array]) -> Trip:
        items = site.emitter.emit(body_subgraph_index, _among(inputs, carried))
        _require_same_handles(site, inputs, items)
        return Trip(_arrays(items), (), goes_on(items))

    return _among(inputs, scan(site.builder, None, _arrays(inputs), body, goes_on(inputs))[0])


@rule("VAR_HANDLE")
def _var_handle(site: Site, *, container: str = "", shared_name: str = "") -> Handle:
    return Handle(container, shared_name)


@rule("CALL_ONCE")
def _call_once(site: Site, *, init_subgraph_index: int = 0) -> list[Item]:
    """It runs at compile time: what it assigns is where the state starts."""
    emitter, is_outermost = site.emitter, site.builder.block is site.builder.function.body
    site.require(is_outermost, "is not supported in a branch or a loop")
    site.require(not emitter.variables.are_used_by(site.builder), "has to come before any variable")
    outer, emitter.is_initializing = emitter.is_initializing, True
    emitter.emit(init_subgraph_index, [])
    emitter.is_initializing = outer
    return []


@rule("ASSIGN_VARIABLE")
def _assign_variable(site: Site, handle: Handle, x: Scaled) -> list[Item]:
    builder, variables = site.builder, site.emitter.variables
    if site.emitter.is_initializing:
        site.require(builder.block is builder.function.body, "cannot set a first value in a region")
        variables.initialize(builder, handle, site.constant(x.values, "the first value"))
    else:
        shape = site.static(x.shape, "the variable's shape")
        variables.declare(builder, handle, x.tensor._replace(shape=tuple(shape)))
        variables.store(builder, handle, x.values)
    return []


@rule("READ_VARIABLE")
def _read_variable(site: Site, handle: Handle) -> Array:
    builder, variables = site.builder, site.emitter.variables
    if site.emitter.is_initializing:
        site.require(handle in variables.initial, "reads a variable that has no first value yet")
        return builder.constant(variables.initial[handle])
    variables.declare(builder, handle, site.result.tensor)
    return variables.load(builder, handle)
