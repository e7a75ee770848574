"""Choosing the entry functions, and making them the only ones that are called from outside."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from .. import simplify
from ..dialects import func
from ..errors import CompileError, InputError
from ..importers.complex.types import packed
from ..ir import I32, TRUE, BaseTensorType, FunctionType, IntegerAttr, Operation, Type
from ..ir.symbols import is_public, unique_name
from ..ir.types import signless
from .settings import Options

_ALIAS = "tf.aliasing_output"
_FUNCTION_REFERENCES = {"func.call": "callee", "func.constant": "value"}


def find_entry(module: Operation, name: str | None) -> Operation:
    """The named function, or else `main`, or else the only public one."""
    defined = {f.props["sym_name"]: f for f in func.functions(module) if not func.is_external(f)}
    public = [key for key, function in defined.items() if is_public(function)]
    chosen = name or (public[0] if len(public) == 1 and "main" not in defined else "main")
    if not defined and (count := sum(op.name == "builtin.module" for op in module.body.ops)) > 1:
        raise InputError(f"the file has {count} modules, as a dump of many passes does; keep one")
    if chosen not in defined:
        choices = ", ".join((public or list(defined))[:8]) or "none"
        raise InputError(f"no function is named '{chosen}'; choose an entry from these: {choices}")
    return defined[chosen]


def find_entries(module: Operation, names: Iterable[str | None]) -> list[Operation]:
    """Where there are several, none is called by the program."""
    entries = [find_entry(module, name) for name in names]
    if len(set(entries)) < len(entries):
        raise InputError("a function is named as an entry twice")
    if len(entries) > 1:
        copy_called_entries(module, entries)
    return entries


def copy_called_entries(module: Operation, entries: Iterable[Operation]) -> None:
    """Calls go to a private copy: an entry has donated arguments, and the whole arena."""
    by_name = {entry.props["sym_name"]: entry for entry in entries}
    pending = func.functions(module)
    copies: dict[str, str] = {}
    while pending:
        for op in pending.pop().walk():
            key = _FUNCTION_REFERENCES.get(op.name)
            if key is not None and (name := op.props[key]) in by_name:
                if name not in copies:
                    copy, copies[name] = by_name[name].clone(), unique_name(module, name)
                    copy.props.update(sym_name=copies[name], sym_visibility="private")
                    module.body.insert(copy)
                    pending.append(copy)
                op.props[key] = copies[name]


def donations_of(entries: Sequence[Operation], options: Options) -> list[tuple[int, ...]]:
    names, donate = [entry.props["sym_name"] for entry in entries], options.donate
    if isinstance(donate, tuple):
        if donate and len(names) > 1:
            raise InputError(
                "with several entries, say whose arguments are donated, as in "
                f"--donate {names[-1]}={donate[0]} or donate={{{names[-1]!r}: {donate[0]}}}"
            )
        return [donate] * len(names)
    if strays := donate.keys() - names:
        raise InputError(f"cannot donate arguments of '{min(strays)}': it is not an entry")
    return [donate.get(name, ()) for name in names]


def mark_donations(entry: Operation, signature: FunctionType, donate: tuple[int, ...]) -> None:
    """So that the schedule knows which arguments it may update in place."""
    attributes = list(func.argument_attributes(entry))
    for position in donate:
        if position not in range(len(signature.inputs)):
            count = len(signature.inputs)
            raise InputError(
                f"cannot donate argument {position}: there are {count}, counted from 0"
            )
        if not isinstance(type := signature.inputs[position], BaseTensorType):
            raise InputError(f"cannot donate argument {position}: '{type}' is not a tensor")
        attributes[position] = {**attributes[position], "bufferization.writable": TRUE}
        if _ALIAS not in attributes[position] and _has_lookalike(type, signature):
            taken = [marks.get(_ALIAS) for marks in attributes]
            fitting = (IntegerAttr(i, I32) for i, t in enumerate(signature.results) if t is type)
            if (alias := next((each for each in fitting if each not in taken), None)) is None:
                lack = "no tensor result of its type is left for it"
                raise CompileError(f"argument {position} is donated, but {lack}", entry.loc)
            attributes[position][_ALIAS] = alias
        entry.props["arg_attrs"] = tuple(attributes)


def _has_lookalike(type: Type, signature: FunctionType) -> bool:
    """Whether a result of another type will have this one, without signs and complex numbers."""
    others = (other for other in signature.results if other is not type)
    return any(signless(packed(other)) is signless(packed(type)) for other in others)


def keep_only(module: Operation, entries: Collection[Operation]) -> None:
    for function in func.functions(module):
        function.props["sym_visibility"] = None if function in entries else "private"
    simplify.remove_dead_symbols(module)
