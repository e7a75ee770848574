"""From a JAX function to StableHLO that holds its own weights, in the ops that insitu knows.

Only JAX's public interfaces are used, since all else changes with each release.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from ...dialects.insitu import CALLBACK
from ...dialects.stablehlo import VERSION
from ...ir.blobs import Bytes
from ..linear_algebra.lapack import routine_of
from ..names import NAME
from ..stablehlo.custom_calls import is_supported
from .debugging import Callback, with_own_callbacks
from .weights import STAND_IN, Weights, mlir

jax = import_module("jax")
ir = import_module("jax.extend.mlir.ir")
passmanager = import_module("jax.extend.mlir.passmanager")
stablehlo = import_module("jax.extend.mlir.dialects.stablehlo")


class ClosesOverTracer(Exception):
    """The function uses a value that an outer transformation is tracing."""


class Pure(NamedTuple):
    """A function without state. It takes a ref's value in place of the ref."""

    text: str
    weights: dict[str, Bytes]  # The resources that the text names.
    captured: list[Any]  # The refs that it closes over, which follow its own arguments.
    written: list[int]  # The arguments that are refs whose new values follow its own results.
    results: Any  # The tree of its own results' shapes and dtypes.
    callbacks: list[Callback]  # The program can call them as long as they are held.


stablehlo.register_stablehlo_passes()


def _abstract(value: Any) -> Any:
    aval = jax.typeof(value[...] if isinstance(value, jax.Ref) else value)
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def lower(
    function: Callable[..., Any],
    leaves: Sequence[Any],
    donated: tuple[int, ...],
    names: Sequence[str],
) -> Pure:
    """Trace a function of arrays and refs, once. `names` are those of the leaves."""
    examples = [x if isinstance(x, jax.Ref) else _abstract(x) for x in leaves]
    closed, results = jax.make_jaxpr(function, return_shape=True)(*examples)
    if any(isinstance(constant, jax.core.Tracer) for constant in closed.consts):
        raise ClosesOverTracer
    captured = [constant for constant in closed.consts if isinstance(constant, jax.Ref)]
    arguments = [*leaves, *captured]
    refs = [i for i, x in enumerate(arguments) if isinstance(x, jax.Ref)]

    weights, callbacks = Weights(), list[Callback]()
    jaxpr = with_own_callbacks(closed.jaxpr, callbacks)

    def module_that_returns(written: list[int]) -> Any:
        def main(*values: Any) -> list[Any]:
            given = [jax.new_ref(x) if i in refs else x for i, x in enumerate(values)]
            own = iter(given[len(leaves) :])
            constants = [
                next(own)
                if isinstance(constant, jax.Ref)
                else weights.embedded(constant, variable.aval)
                for constant, variable in zip(closed.consts, closed.jaxpr.constvars, strict=True)
            ]
            found = jax.core.eval_jaxpr(jaxpr, constants, *given[: len(leaves)])
            return [*found, *(jax.freeze(given[i]) for i in written)]

        main.__name__ = function.__name__
        jitted = jax.jit(main, keep_unused=True, donate_argnums=donated)
        return _best_module(jitted, list(map(_abstract, arguments)))

    module = module_that_returns(refs)
    body = _body_of_main(module)
    returned = list(list(body.operations)[-1].operands)[len(closed.out_avals) :]
    written = [i for i, value in zip(refs, returned) if value != body.arguments[i]]
    if written != refs:
        module = module_that_returns(written)
    paths = [path for path, _ in jax.tree.leaves_with_path(results)]
    outputs = [f"result{jax.tree_util.keystr(path)}" for path in paths]
    names = [*names, *(f"ref{i}" for i in range(len(captured)))]
    outputs += [f"new_{names[i]}" for i in written]
    return Pure(*text_of(module, weights, names, outputs), captured, written, results, callbacks)


def _best_module(jitted: Any, shapes: list[Any]) -> Any:
    """The first that stands alone. Failing that, one whose error will name the foreign call."""
    modules = []
    for module in _modules(jitted, shapes):
        if not _calls_foreign_code(module) and len(_body_of_main(module).arguments) == len(shapes):
            return module
        modules.append(module)
    return modules[0]


def _modules(jitted: Any, shapes: list[Any]) -> Iterator[Any]:
    """From what `jax.jit` runs to what leans least on JAX's runtime.

    An export holds all its constants, even those of an inner `jit`, and avoids new custom calls,
    but some of its formulas are older. For an unknown platform, JAX spells most of LAPACK out.
    """
    traced = jitted.trace(*shapes)
    first = traced.lower(lowering_platforms=("cpu",)).compiler_ir()
    yield first
    for platform, is_export in (("cpu", True), ("insitu", False), ("insitu", True)):
        try:
            if is_export:
                allowed = list(
                    map(jax.export.DisabledSafetyCheck.custom_call, (STAND_IN, CALLBACK))
                )
                export = jax.export.export(jitted, platforms=[platform], disabled_checks=allowed)
                exported = export(*shapes)
                module = _module_of(exported.mlir_module_serialized, first.context)
            else:
                module = traced.lower(lowering_platforms=(platform,)).compiler_ir()
        except (NotImplementedError, ValueError):  # How JAX refuses a primitive or a custom call.
            continue
        yield module


def _module_of(artifact: bytes, context: Any) -> Any:
    """An export's own `mlir_module` would print the weights."""
    return stablehlo.deserialize_portable_artifact(context, artifact)


def _body_of_main(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"].regions[0].blocks[0]


def _calls_foreign_code(module: Any) -> bool:
    targets = []

    def visit(op: Any) -> Any:
        if op.name == "stablehlo.custom_call":
            targets.append(op.attributes["call_target_name"].value)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return not all(
        target == STAND_IN or is_supported(target) or routine_of(target) for target in targets
    )


def _name_first(main: Any, key: str, count: int, names: Sequence[str]) -> None:
    """`key` is that of the attributes of its `count` arguments or results."""
    listed = list(main.attributes[key]) if key in main.attributes else [()] * count
    marks = [{each[i].name: each[i].attr for i in range(len(each))} for each in listed]
    for own, name in zip(marks, names):
        own[NAME] = ir.StringAttr.get(name.encode(errors="replace"))
    main.attributes[key] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, marks)))


def text_of(
    module: Any, weights: Weights, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> tuple[str, dict[str, Bytes]]:
    """StableHLO itself rewrites the ops that are newer than insitu as older ones."""
    with module.context:
        root = module.operation.clone()  # JAX keeps the original in its caches.
        if inputs or outputs:
            main = ir.SymbolTable(root)["main"]
            type = main.attributes["function_type"].value
            _name_first(main, "arg_attrs", len(type.inputs), inputs)
            _name_first(main, "res_attrs", len(type.results), outputs)
        taken, current = weights.take_from(root), stablehlo.get_current_version()
        if stablehlo.get_smaller_version(VERSION, current) != current:
            expander = f"builtin.module(stablehlo-compatibility-expander{{target={VERSION}}})"
            passmanager.PassManager.parse(expander).run(root)
        return str(root.get_asm(enable_debug_info=True)), taken


def text_of_artifact(artifact: bytes) -> tuple[str, dict[str, Bytes]]:
    return text_of(_module_of(artifact, mlir.make_ir_context()), Weights())
