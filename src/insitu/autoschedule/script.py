"""Plans as the text of a transform script, and back from that script's attributes."""

from __future__ import annotations

import inspect
import textwrap
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..ir import I1, ArrayAttr, Attribute, IntegerAttr, Operation
from .steps import KINDS, Kind, Plan, Step, Subject

_HEAD = """\
// insitu's default schedule for this program. Edit it, and pass it back with --schedule.
// An op whose step you delete is scheduled by default. Loops are counted from 0, and sizes are
// lists of [loop, size], outermost first.
//
{kinds}
!op = !transform.any_op

module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__transform_main(%root: !op) {{
{body}
    transform.yield
  }}
}}
"""


def script_text(ops: Sequence[Operation], journal: Sequence[Step]) -> str:
    """`ops` are those that `transform.insitu.prepare` gives."""
    names = {op: f"%op#{number}" for number, op in enumerate(ops)}
    lines = [_line("%op", len(ops), "transform.insitu.prepare %root", 1)]
    for number, (plan, subjects, results) in enumerate(journal):
        operands = ", ".join(names[subject.op] for subject in subjects)
        text = f'transform.insitu.step "{KINDS[type(plan)].name}" {operands}{_fields(plan)}'
        lines += ["", *map(_comment, subjects)]
        lines.append(_line(f"%step{number}", len(results), text, len(subjects)))
        names |= {op: f"%step{number}#{index}" for index, op in enumerate(results)}
    kinds = "".join(_explained({KINDS[type(step.plan)]: None for step in journal}))
    return _HEAD.format(kinds=kinds, body=textwrap.indent("\n".join(lines), "    "))


def _line(name: str, results: int, text: str, operands: int) -> str:
    taken, given = (", ".join(["!op"] * count) for count in (operands, results))
    return f"{name}:{results} = " * bool(results) + f"{text} : ({taken}) -> ({given})"


def _comment(subject: Subject) -> str:
    loops = ", ".join(
        f"{'?' if size is None else size}{' (reduction)' * (kind == 'reduction')}"
        for size, kind in zip(subject.sizes, subject.iterators)
    )
    line = f" of line {subject.loc.line}" if subject.loc and subject.loc.line else ""
    return f"// {subject.op.name}{line}, with loops of [{loops}]"


def _explained(kinds: Mapping[Kind, None]) -> Iterator[str]:
    for name, plan, _ in kinds:
        yield textwrap.indent(f'"{name}": {inspect.getdoc(plan)}\n', "// ", lambda _: True)


def _fields(plan: Any) -> str:
    given = [(name, value) for name, value in plan._asdict().items() if value not in (None, (), {})]
    return f" {{{', '.join(f'{k} = {_spelled(v)}' for k, v in given)}}}" if given else ""


def _spelled(value: Any) -> str:
    if isinstance(value, int):
        return str(value).lower()
    return f"[{', '.join(map(_spelled, value.items() if isinstance(value, dict) else value))}]"


def kind_named(name: str) -> Kind:
    """Raises ValueError, as `read_plan` does."""
    known = {kind.name: kind for kind in KINDS.values()}
    if name not in known:
        raise ValueError(f"has no kind '{name}'; there are {', '.join(sorted(known))}")
    return known[name]


def read_plan(kind: Kind, attributes: Mapping[str, Attribute]) -> Plan:
    hints = typing.get_type_hints(kind.plan)
    for name in attributes:
        if name not in hints:
            raise ValueError(f"has no setting '{name}'; there are {', '.join(hints) or 'none'}")
    plan: Plan = kind.plan(
        **{name: _read(name, hint, attributes.get(name)) for name, hint in hints.items()}
    )
    return plan


def _read(name: str, hint: Any, attribute: Attribute | None) -> Any:
    container = typing.get_origin(hint)
    if container in (tuple, dict):
        if attribute is None:
            return container()
        entry = int if container is tuple else tuple[int, ...]
        if isinstance(attribute, ArrayAttr):
            entries = [_read(name, entry, value) for value in attribute.values]
            if container is tuple or all(len(pair) == 2 for pair in entries):
                return container(entries)
        wanted = "integers" if container is tuple else "[loop, size]"
        raise ValueError(f"expected '{name}' to be a list of {wanted}")
    if attribute is None and type(None) in typing.get_args(hint):
        return None
    if not isinstance(attribute, IntegerAttr) or (attribute.type is I1) != (hint is bool):
        raise ValueError(f"expected {'true or false' if hint is bool else 'integers'} in '{name}'")
    return bool(attribute.value) if hint is bool else attribute.value
