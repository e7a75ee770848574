"""The passes that run schedules."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import CompileError
from ..ir import Operation, StringAttr
from .definition import Pass, UsageError, flag, list_of, text

# Preloaded libraries wait here for the interpreter, with the module that they are for.
_preloaded: dict[Operation, list[Operation]] = {}


def run_pass(op: Operation, name: str, options: str) -> None:
    """What `transform.apply_registered_pass` calls."""
    from ..transform.state import PassError
    from .manager import read_step, run_step

    try:
        step = read_step(name, options, (op.name,))
        run_step(op, step._replace(path=()), verified=False)
    except UsageError as error:
        raise PassError(error) from None


def _preload(module: Operation, transform_library_paths: Sequence[str]) -> None:
    from pathlib import Path

    from ..syntax import parse_module
    from ..syntax.files import read_source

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
    from ..transform import apply_schedule

    root, tag = module, debug_payload_root_tag
    if tag is not None:
        tagged = [
            op for op in module.walk() if op.attrs.get("transform.target_tag") == StringAttr(tag)
        ]
        if len(tagged) != 1:
            raise CompileError(f"expected one op with the target tag '{tag}'", module.loc)
        root = tagged[0]
    arguments = [_binding(root, written) for written in debug_bind_trailing_args]
    apply_schedule(module, run_pass, _preloaded.get(module, ()), entry_point, root, arguments)


def _binding(root: Operation, written: str) -> Sequence[object]:
    """`name` stands for those ops, `^name` for their results and `#1;2` for integers."""
    from ..transform.sequences import inner_first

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
    ),
    Pass(
        "test-transform-dialect-erase-schedule",
        "Remove the schedule",
        "insitu.transform:erase_schedule",
    ),
]
