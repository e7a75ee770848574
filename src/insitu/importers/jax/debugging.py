"""`jax.debug.print` and `jax.debug.callback`.

JAX would lower them to calls that only its own runtime can answer. So each becomes a primitive of
ours, whose call reaches a `Callback`. That binds the original primitive to the arrays, eagerly.
"""

from __future__ import annotations

import uuid
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ...dialects.insitu import CALLBACK
from ...interpret.runner import CALLBACKS

jax = import_module("jax")
core = import_module("jax.extend.core")
mlir = import_module("jax.interpreters.mlir")
ir = import_module("jax.extend.mlir.ir")
stablehlo = import_module("jax.extend.mlir.dialects.stablehlo")

_PRIMITIVES = ("debug_print", "debug_callback")


class Callback:
    def __init__(self, equation: Any) -> None:
        self._primitive, self._params = equation.primitive, equation.params
        self._dtypes = [variable.aval.dtype for variable in equation.invars]
        self.key = uuid.uuid4().hex
        CALLBACKS[self.key] = self

    def __call__(self, arrays: list[Any]) -> None:
        """Integers arrive without their signedness, and complex numbers as two arrays."""
        given = iter(arrays)

        def restored(dtype: Any) -> Any:
            array = next(given)
            if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
                return jax.random.wrap_key_data(array.view(np.uint32), dtype=dtype)
            if dtype == jax.dtypes.float0:
                return np.zeros(array.shape, dtype)
            if dtype.kind == "c":
                return np.stack([array, next(given)], -1).view(dtype)[..., 0]
            return array.view(dtype)

        self._primitive.bind(*map(restored, self._dtypes), **self._params)


@cache
def _effect(ordered: bool) -> Any:
    (effect,) = jax.make_jaxpr(lambda: jax.debug.print("", ordered=ordered))().effects
    return effect


def _lower(_: Any, *operands: Any, key: str) -> list[Any]:
    arrays = []
    for value in operands:
        is_complex = isinstance(value.type.element_type, ir.ComplexType)
        arrays += [stablehlo.real(value), stablehlo.imag(value)] if is_complex else [value]
    config, is_kept = ir.StringAttr.get(key), ir.BoolAttr.get(True)
    stablehlo.CustomCallOp([], arrays, CALLBACK, has_side_effect=is_kept, backend_config=config)
    return []


_callback = core.Primitive("insitu_callback")
_callback.multiple_results = True
_callback.def_effectful_abstract_eval(lambda *_, key: ([], {_effect(False)}))
mlir.register_lowering(_callback, _lower)


def with_own_callbacks(jaxpr: Any, callbacks: list[Callback]) -> Any:
    """Adds to `callbacks`. All become unordered, which needs no tokens: insitu keeps any order."""
    ordered, unordered = _effect(True), _effect(False)
    done: dict[int, Any] = {}  # A function that is called twice stays one function.

    def effects(owner: Any) -> Any:
        return frozenset(unordered if effect is ordered else effect for effect in owner.effects)

    def equation(old: Any) -> Any:
        if old.primitive.name in _PRIMITIVES:
            callbacks.append(callback := Callback(old))
            params = {"key": callback.key}
            return old.replace(primitive=_callback, params=params, effects=effects(old))
        if not {ordered, unordered} & old.effects:
            return old
        params = {name: visit(value) for name, value in old.params.items()}
        return old.replace(params=params, effects=effects(old))

    def visit(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(visit, value))
        if not isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            return value
        if not {ordered, unordered} & value.effects:
            return value
        if id(value) not in done:
            if isinstance(value, core.Jaxpr):
                new = value.replace(eqns=list(map(equation, value.eqns)), effects=effects(value))
            else:
                new = value.replace(jaxpr=visit(value.jaxpr))
            done[id(value)] = new
        return done[id(value)]

    return visit(jaxpr)
