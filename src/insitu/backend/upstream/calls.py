"""Upstream's calling convention.

A memref argument is the fields of its descriptor, one by one, and several results are a struct.
With `llvm.emit_c_interface`, a function has a twin, `_mlir_ciface_NAME`, that takes a pointer to
each descriptor, and before those a pointer to its result if that is a struct.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from ...dialects import func, llvm
from ...ir import BaseMemRefType, FunctionType, Operation, Type
from ..codegen.control import translate_region
from ..codegen.values import Held, Reg, Unsupported
from .descriptors import form_of, from_leaves, result_form, to_leaves
from .function import Prototype, UpstreamFunction, rule, spell_symbol

C_INTERFACE = "llvm.emit_c_interface"


def _is_descriptor(fn: UpstreamFunction, type: Type) -> bool:
    return isinstance(type, BaseMemRefType) and not fn.bare_pointers


def _parameters(fn: UpstreamFunction, type: Type) -> list[str]:
    form = form_of(fn, type)
    return [leaf for _, leaf in form.leaves] if _is_descriptor(fn, type) else [form.type]


def _prototype(fn: UpstreamFunction, type: FunctionType, is_variadic: bool = False) -> Prototype:
    parameters = [each for input in type.inputs for each in _parameters(fn, input)]
    return Prototype(result_form(fn, type.results).type, (*parameters, *["..."] * is_variadic))


def prototypes_of(
    fn: UpstreamFunction, module: Operation
) -> Iterator[tuple[str, Prototype | None]]:
    for op in module.body.ops:
        name, prototype = op.props["sym_name"], None
        if not name or "\0" in name or name.startswith(("llvm.", "insitu.string.")):
            raise op.error("has a name that is reserved, or that LLVM cannot spell")
        try:
            if op.name == "func.func":
                prototype = _prototype(fn, func.signature(op))
            elif op.name == "llvm.func":
                prototype = _prototype(fn, *llvm.signature(op))
                fn.require(name, prototype.declaration(name))
        except Unsupported as error:
            raise error.at(op) from None
        yield name, prototype


def _header(name: str, result: str, parameters: Sequence[object]) -> str:
    return f"{result} {spell_symbol(name)}({', '.join(map(str, parameters))})"


def _return(fn: UpstreamFunction, result: Sequence[Reg]) -> None:
    fn.do(f"ret {result[0] if result else 'void'}")


def define_function(start: Callable[[], UpstreamFunction], function: Operation) -> list[str]:
    fn, name, type = start(), function.props["sym_name"], func.signature(function)
    prototype, twin = fn.prototypes[name], f"_mlir_ciface_{name}"
    assert prototype is not None
    has_twin = C_INTERFACE in function.attrs and not fn.bare_pointers
    if has_twin and twin in fn.prototypes:
        raise function.error(f"asks for a C interface, but the module has a @{twin} already")
    try:
        if not func.is_external(function):
            return [_with_body(fn, function), *([_twin(start(), name, type)] if has_twin else ())]
        return [_calling_twin(fn, name, type) if has_twin else prototype.declaration(name)]
    except Unsupported as error:
        raise error.at(function) from None


def _with_body(fn: UpstreamFunction, function: Operation) -> str:
    results, spelled = func.signature(function).results, []
    fn.location = function.loc
    for argument, attributes in zip(function.body.args, func.argument_attributes(function)):
        type = argument.type
        regs = [fn.fresh(each) for each in _parameters(fn, type)]
        marks = ["noalias " * ("llvm.noalias" in attributes and r.type == "ptr") for r in regs]
        spelled += [f"{reg.type} {mark}{reg.name}" for reg, mark in zip(regs, marks)]
        leaves = regs if _is_descriptor(fn, type) else form_of(fn, type).split(fn, regs[0])
        fn.values[argument] = from_leaves(fn, leaves, type, is_result=False)
    form = result_form(fn, results)

    def leave(regs: list[Reg]) -> None:
        stream = iter(regs)
        leaves = [x for t in results for x in to_leaves(fn, fn.assemble(t, stream), t, True)]
        _return(fn, [form.build(fn, leaves)] if results else [])

    translate_region(fn, function.regions[0], leave)
    return fn.finish(_header(function.props["sym_name"], form.type, spelled))


def _returns_struct(prototype: Prototype) -> bool:
    return prototype.result.startswith("{")


def _twin(fn: UpstreamFunction, name: str, type: FunctionType) -> str:
    prototype, arguments = _prototype(fn, type), []
    parameters = [fn.fresh("ptr")] if _returns_struct(prototype) else []
    for input in type.inputs:
        form, is_indirect = form_of(fn, input), _is_descriptor(fn, input)
        parameters.append(reg := fn.fresh("ptr" if is_indirect else form.type))
        if is_indirect:
            arguments += form.split(fn, fn.emit(form.type, 0, f"load {form.type}, {reg}"))
        else:
            arguments.append(reg)
    result = fn.invoke(spell_symbol(name), prototype, arguments)
    if _returns_struct(prototype):
        fn.do(f"store {result.pop()}, {parameters[0]}")
    _return(fn, result)
    return fn.finish(
        _header(f"_mlir_ciface_{name}", result[0].type if result else "void", parameters)
    )


def _calling_twin(fn: UpstreamFunction, name: str, type: FunctionType) -> str:
    """The body of an external function whose twin is what C defines."""
    prototype, parameters = _prototype(fn, type), []
    returned, is_struct = prototype.result, _returns_struct(prototype)
    arguments = [fn.emit("ptr", 0, f"alloca {returned}")] if is_struct else []
    for input in type.inputs:
        parameters += (regs := [fn.fresh(each) for each in _parameters(fn, input)])
        if _is_descriptor(fn, input):
            descriptor = form_of(fn, input).build(fn, regs)
            regs = [fn.emit("ptr", 0, f"alloca {descriptor.type}")]
            fn.do(f"store {descriptor}, {regs[0]}")
        arguments += regs
    result = fn.call_library("void" if is_struct else returned, f"_mlir_ciface_{name}", *arguments)
    _return(fn, [fn.emit(returned, 0, f"load {returned}, {arguments[0]}")] if is_struct else result)
    return fn.finish(f"private {_header(name, returned, parameters)}")


@rule("func.call", "func.call_indirect", "llvm.call")
def _call(fn: UpstreamFunction, op: Operation) -> None:
    operands, results = op.operands, [result.type for result in op.results]
    if op.name == "func.call_indirect":
        callee, type, operands = fn.scalar(operands[0]).name, operands[0].type, operands[1:]
        assert isinstance(type, FunctionType)
        prototype: Prototype | None = _prototype(fn, type)
    else:
        callee, prototype = spell_symbol(op.props["callee"]), fn.prototypes[op.props["callee"]]
    assert prototype is not None
    arguments = []
    for operand in operands:
        input = operand.type
        leaves = to_leaves(fn, fn.values[operand], input, is_result=False)
        arguments += leaves if _is_descriptor(fn, input) else [form_of(fn, input).build(fn, leaves)]
    for packed in fn.invoke(callee, prototype, arguments):
        stream = iter(result_form(fn, results).split(fn, packed))
        for result in op.results:
            leaves = list(islice(stream, len(form_of(fn, result.type).leaves)))
            fn.values[result] = from_leaves(fn, leaves, result.type, is_result=True)


@rule("func.constant")
def _constant(fn: UpstreamFunction, op: Operation) -> Held:
    return [Reg("ptr", 0, spell_symbol(op.props["value"]))]
