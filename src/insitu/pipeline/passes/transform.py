"""The passes that run schedules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...errors import CompileError
from ...ir import ISOLATED, Operation, StringAttr
from ...ir.symbols import lookup
from .definition import Pass, UsageError, flag, list_of, text

if TYPE_CHECKING:
    from ...autoschedule import DefaultSchedule

# Preloaded libraries wait here for the interpreter, with the module that they are for.
_preloaded: dict[Operation, list[Operation]] = {}


def run_pass(op: Operation, name: str, options: str) -> None:
    """What `transform.apply_registered_pass` calls."""
    from ...schedule.transform.state import PassError
    from .manager import read_step, run_step

    try:
        step = read_step(name, options)
        if step.definition.reads_files:
            raise PassError(f"cannot run the pass '{name}': only the command line may name files")
        if step.definition.prints or not (op.has(ISOLATED) or step.definition.local):
            raise PassError(f"cannot run the pass '{name}' on '{op.name}'")
        if step.definition.local or op.name == "builtin.module":
            run_step(op, step, verified=False)
        else:
            with _alone_in_module(op) as module:
                run_step(module, step, verified=False)
    except UsageError as error:
        raise PassError(error) from None


@contextmanager
def _alone_in_module(op: Operation) -> Iterator[Operation]:
    """For a pass that works on modules: the other functions are only declared meanwhile."""
    module = op.parent_op
    assert module is not None
    others = [other for other in module.body.ops if other is not op and other.regions]
    hidden = {other: other.regions[0].take() for other in others if other.name == "func.func"}
    visibility, op.props["sym_visibility"] = op.props.get("sym_visibility"), None
    try:
        yield module
    finally:
        op.props["sym_visibility"] = visibility
        for other, body in hidden.items():
            for block in body.blocks:
                other.regions[0].append(block)


def apply_user_schedule(
    module: Operation,
    entry: Operation,
    default: DefaultSchedule | None = None,
    given: Operation | None = None,
) -> Operation:
    """Run the schedule in `given` or in the module, if any, and remove it. Returns the entry."""
    from ...schedule.transform import apply_schedule, erase_schedule, has_schedule

    name, signature = entry.props["sym_name"], entry.props["function_type"]
    if given is not None or has_schedule(module):
        from ...schedule.transform.boundaries import restore_signature

        holders = [given, module] if given else [module]
        apply_schedule(module, run_pass, holders, is_strict=True, default=default)
        if (found := lookup(module, name)) is None:
            raise entry.error("is the entry, but the schedule has removed it")
        entry = restore_signature(found, signature)
    erase_schedule(module, wrappers=True)
    return entry


def _preload(module: Operation, transform_library_paths: Sequence[str]) -> None:
    from pathlib import Path

    from ...syntax import parse_module
    from ...syntax.files import read_source

    for path in map(Path, transform_library_paths):
        for file in sorted(path.glob("*.mlir")) if path.is_dir() else [path]:
            _preloaded.setdefault(module, []).append(parse_module(read_source(str(file))))


def _interpret(
    module: Operation,
    entry_point: str,
    debug_payload_root_tag: str | None,
    debug_bind_trailing_args: Sequence[str],
    disable_expensive_checks: bool,
) -> None:
    from ...schedule.transform import apply_schedule

    root, tag = module, debug_payload_root_tag
    if tag is not None:
        tagged = [
            op for op in module.walk() if op.attrs.get("transform.target_tag") == StringAttr(tag)
        ]
        if len(tagged) != 1:
            raise CompileError(f"expected one op with the target tag '{tag}'", module.loc)
        root = tagged[0]
    arguments = [_binding(root, written) for written in debug_bind_trailing_args]
    holders = [module, *_preloaded.get(module, ())]
    apply_schedule(module, run_pass, holders, entry_point, root, arguments)


def _binding(root: Operation, written: str) -> Sequence[object]:
    """`name` stands for those ops, `^name` for their results and `#1;2` for integers."""
    from ...schedule.transform.sequences import inner_first

    if written.startswith("#"):
        try:
            return [int(number) for number in written[1:].split(";")]
        except ValueError:
            raise UsageError(f"expected integers in '{written}'") from None
    ops = [op for op in inner_first(root) if op.name == written.removeprefix("^")]
    return [result for op in ops for result in op.results] if written.startswith("^") else ops


PASSES = [
    Pass(
        "transform-interpreter",
        "Run a schedule that is written in the transform dialect",
        _interpret,
        [
            text("entry-point", "The named sequence to run", "__transform_main"),
            text("debug-payload-root-tag", "Run on the op that has this transform.target_tag"),
            list_of("debug-bind-trailing-args", "Further arguments: op.name, ^op.name or #1;2"),
            flag("disable-expensive-checks", "Has no meaning here: the checks are cheap"),
        ],
    ),
    Pass(
        "transform-preload-library",
        "Read named sequences for a later --transform-interpreter",
        _preload,
        [list_of("transform-library-paths", "Files, or directories of .mlir files")],
        reads_files=True,
    ),
    Pass(
        "test-transform-dialect-erase-schedule",
        "Remove the schedule",
        "insitu.schedule.transform:erase_schedule",
    ),
]
