"""The model's own names for an entry's arguments and results, as `insitu.name`."""

from __future__ import annotations

from collections.abc import Mapping

from ..dialects import func
from ..ir import Attribute, LocationAttr, Operation, StringAttr, Value

NAME = "insitu.name"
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
