"""The model's own names for an entry's arguments and results, as `insitu.name`.

One whose integers stand for `(q - zero_point) * scale` has `insitu.scale` and `insitu.zero_point`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from ..dialects import func
from ..ir import (
    F32,
    I64,
    Attribute,
    FloatAttr,
    IntegerAttr,
    LocationAttr,
    Operation,
    StringAttr,
    Value,
)

NAME = "insitu.name"
_SCALE, _ZERO_POINT = "insitu.scale", "insitu.zero_point"
_ELSEWHERE = ("jax.result_info", "jax.arg_info", "ml_program.identifier")


def name_interface(entry: Operation) -> None:
    """From what exporters write in its place."""
    inputs, results = func.typed_arguments(entry), func.typed_results(entry)
    named_inputs = [
        (type, _with_name(attributes, _located_name(argument)))
        for (type, attributes), argument in zip(inputs, entry.body.args)
    ]
    named_results = [(type, _with_name(attributes, None)) for type, attributes in results]
    if (named_inputs, named_results) != (inputs, results):
        func.set_signature(entry, named_inputs, named_results)


def stated_name(attributes: Mapping[str, Attribute]) -> str | None:
    names = (attributes.get(key) for key in (NAME, *_ELSEWHERE))
    return next((name.value for name in names if isinstance(name, StringAttr) and name.value), None)


def quantization_attributes(scale: float, zero_point: int) -> dict[str, Attribute]:
    return {_SCALE: FloatAttr(scale, F32), _ZERO_POINT: IntegerAttr(zero_point, I64)}


def stated_quantization(attributes: Mapping[str, Attribute]) -> tuple[float, int] | None:
    scale, zero = attributes.get(_SCALE), attributes.get(_ZERO_POINT)
    if not isinstance(scale, FloatAttr) or not 0 < scale.value < math.inf:
        return None
    return scale.value, zero.value if isinstance(zero, IntegerAttr) else 0


def _with_name(attributes: Mapping[str, Attribute], located: str | None) -> dict[str, Attribute]:
    name = stated_name(attributes) or located
    return {**attributes, NAME: StringAttr(name)} if name else dict(attributes)


def _located_name(argument: Value) -> str | None:
    """`jax.export` may locate only the arguments of the function that it wraps."""
    candidates = [argument]
    for user, position in argument.uses:
        if user.name == "func.call" and user.props["callee"].startswith("_wrapped_jax_export_main"):
            callee = func.callee(user)
            candidates += [] if func.is_external(callee) else [callee.body.args[position]]
    written = (value.loc and value.loc.attribute for value in candidates)
    return next(
        (each.name for each in written if isinstance(each, LocationAttr) and each.name), None
    )
