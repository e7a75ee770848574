"""What the bufferization flags of `insitu-opt` run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ..dialects import func
from ..errors import InputError
from ..ir import Operation
from ..ir.symbols import is_public
from .options import Options
from .stages import bufferize


def insitu_bufferize(module: Operation, donate: Sequence[int], check: bool) -> None:
    public = [function for function in func.functions(module) if is_public(function)]
    donated = {function.props["sym_name"]: donate for function in public}
    bufferize(module, Options(whole_program=True, donated=donated, alignment=None, check=check))


def one_shot_bufferize(module: Operation, **given: Any) -> None:
    options = Options(
        function_boundaries=given["bufferize_function_boundaries"],
        dialects=given["dialect_filter"],
        allow_unknown_ops=given["allow_unknown_ops"],
        boundary_layout=given["function_boundary_type_conversion"],
        unknown_layout=given["unknown_type_conversion"],
        alignment=given["buffer_alignment"] or None,
        copy_before_write=given["copy_before_write"],
        unanalysed_functions=given["no_analysis_func_filter"],
        check_parallel_regions=given["check_parallel_regions"],
        must_infer_memory_space=given["must_infer_memory_space"],
        encoding_is_memory_space=given["use_encoding_for_memory_space"],
        check=given["check"],
    )
    _check_combination(given)
    if given["test_analysis_only"]:
        from .annotate import annotate

        annotate(module, options, given["print_conflicts"], given["dump_alias_sets"])
    else:
        bufferize(module, options)


def _check_combination(given: dict[str, Any]) -> None:
    def spelled(key: str) -> str:
        return f"'{key.replace('_', '-')}'"

    for key in ("print_conflicts", "dump_alias_sets"):
        if given[key] and not given["test_analysis_only"]:
            raise InputError(f"option {spelled(key)} requires 'test-analysis-only'")
    for left, right in (
        ("copy_before_write", "test_analysis_only"),
        ("check", "test_analysis_only"),
        ("must_infer_memory_space", "use_encoding_for_memory_space"),
    ):
        if given[left] and given[right]:
            raise InputError(f"options {spelled(left)} and {spelled(right)} exclude each other")
    if (alignment := given["buffer_alignment"]) < 0 or alignment & (alignment - 1):
        raise InputError("option 'buffer-alignment' takes a power of two, or 0")
    for key in ("analysis_heuristic", "analysis_fuzzer_seed"):
        if given[key] is not None:
            warn_of_option(key, "there is one order of analysis")
    for key in ("allow_return_allocs", "allow_return_allocs_from_loops"):
        if not given[key]:
            warn_of_option(f"{key}=false", "a loop or a function may give any tensor")


def warn_of_option(key: str, why: str) -> None:
    print(f"warning: option '{key.replace('_', '-')}' has no meaning here: {why}", file=sys.stderr)


def results_to_out_params(
    module: Operation, modify_public_functions: bool, add_result_attr: bool, **hoisting: bool
) -> None:
    from .copies.signatures import convert_results

    for key in (key for key, value in hoisting.items() if not value):
        warn_of_option(f"{key}=false", "a result is always computed where it goes")
    convert_results(module, modify_public_functions, add_result_attr)
