"""The passes that run schedules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...errors import CompileError
from ...ir import ISOLATED, Operation, StringAttr
from ...ir.rewrite import inner_first
from .definition import Pass, UsageError, flag, list_of, text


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


def _libraries(paths: Sequence[str]) -> list[Operation]:
    from pathlib import Path

    from ...syntax import parse_module
    from ...syntax.files import read_source

    listed = (sorted(path.glob("*.mlir")) if path.is_dir() else [path] for path in map(Path, paths))
    return [parse_module(read_source(str(file))) for files in listed for file in files]


def _preload(module: Operation, transform_library_paths: Sequence[str]) -> None:
    """Only reports faults in the files. The manager hands their paths to each later interpreter."""
    _libraries(transform_library_paths)


def _interpret(
    module: Operation,
    entry_point: str,
    debug_payload_root_tag: str | None,
    debug_bind_trailing_args: Sequence[str],
    disable_expensive_checks: bool,
    transform_library_paths: Sequence[str] = (),
) -> None:
    from ...schedule.transform import Script

    root, tag = module, debug_payload_root_tag
    if tag is not None:
        wanted = StringAttr(tag)
        tagged = [op for op in module.walk() if op.attrs.get("transform.target_tag") is wanted]
        if len(tagged) != 1:
            raise CompileError(f"expected one op with the target tag '{tag}'", module.loc)
        root = tagged[0]
    arguments = [_binding(root, written) for written in debug_bind_trailing_args]
    holders = [module, *_libraries(transform_library_paths)]
    Script(module, run_pass, holders, entry_point, root, arguments).run_next_part()


def _binding(root: Operation, written: str) -> Sequence[object]:
    """`name` stands for those ops, `^name` for their results and `#1;2` for integers."""
    if written.startswith("#"):
        try:
            return [int(number) for number in written[1:].split(";")]
        except ValueError:
            raise UsageError(f"expected integers in '{written}'") from None
    ops = [op for op in (*inner_first(root), root) if op.name == written.removeprefix("^")]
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
