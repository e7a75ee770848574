"""`insitu verify`."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import click

from .faults import running
from .options import input_option, shared_options, subcommand


@subcommand("verify", "Compare the compiled code with the model's own runtime.")
@shared_options
@input_option
@click.option("--random-inputs", is_flag=True, hidden=True, expose_value=False)
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="T",
    help="The error allowed in floats, as a share of a result's largest magnitude. "
    "By default 1e-4 for f32, 1e-9 for f64 and 2e-2 for narrower ones; "
    "with --quantize, 0.05 for int8 and 0.5 for int4.",
)
def verify(file: str, inputs: Sequence[str], tolerance: float | None, **options: Any) -> None:
    """Compile FILE, and compare its results with those of the format's own runtime.

    Where that is not installed, or FILE is MLIR, the NumPy interpreter stands in. Arguments that
    --input leaves out are random. The exit status is 1 if a value differs. With --quantize, the
    other side keeps the float weights, so the error is what rounding them costs.
    """
    from ..api import compile
    from ..api.comparing import QUANTIZED_TOLERANCES, first_difference, largest_error, mean_error
    from ..api.interpreting import Interpreted
    from ..api.options import checked_sizes
    from ..errors import InsituError
    from ..importers.model import Runtime, read_model
    from ..ir import BaseMemRefType
    from ..targets import named
    from . import arrays

    # Compiling comes first: the other runtime is shown only what insitu has read and accepted.
    program = compile(model := read_model(file), specialize=False, **options)
    every = arrays.inputs_of(program, inputs, random=True)
    if (runtime := model.for_sizes(checked_sizes(options["sizes"])).runtime()) is None:
        bits, usual = options["vector_bits"], named(options["target"]).usual_vscale
        interpreted = Interpreted(
            model, list(program.entries), bits, None, False, usual, options["sizes"]
        )
        runtime = Runtime("the interpreter", interpreted.run)
        if (package := model.runtime_package) and find_spec(package) is None:
            click.echo(
                "note: the interpreter stands in for the model's own runtime, so this is slower "
                f"and does not check the import; run: pip install {package.replace('_', '-')}",
                err=True,
            )
    errors, means, peer = [], [], runtime.name
    if quantize := options["quantize"]:
        peer = f"the float model in {peer}"
        tolerance = QUANTIZED_TOLERANCES[quantize] if tolerance is None else tolerance
    for call in (1, 2) if program.state_bytes else (1,):  # The second shows what the first stored.
        for (name, entry), given in zip(program.entries.items(), every):
            types = entry.signature.inputs
            ours = [array.copy() for array in given]
            theirs = [array.copy() for array in map(_with_wide_indices, given, types)]
            with entry._showing(f"Running {runtime.name}"):
                expected = runtime.run(name, theirs)
            with running(entry.is_emulated), entry._showing("Running the compiled code"):
                results = list(map(_with_wide_indices, entry(*ours), entry.signature.results))
            ours = list(map(_with_wide_indices, ours, types))
            if len(expected) != len(results):
                counts = f"{len(results)} results, but {runtime.name} gives {len(expected)}"
                raise InsituError(f"@{name} gives {counts}")
            labels = [f"the result {port.name!r}" for port in entry.outputs]
            compared = list(zip(labels, results, expected))
            for position in (i for i, type in enumerate(types) if isinstance(type, BaseMemRefType)):
                label = f"the argument {entry.inputs[position].name!r}"
                compared.append((label, ours[position], theirs[position]))
            for label, got, wanted in compared:
                if difference := first_difference(got, wanted, tolerance, peer):
                    owner = f" of @{name}" * (len(every) > 1) + " in the second call" * (call == 2)
                    raise InsituError(f"{label}{owner} {difference}")
                errors.append(largest_error(got, wanted))
                means.append(mean_error(got, wanted))
    count = f"{len(errors)} {'result agrees' if len(errors) == 1 else 'results agree'}"
    mean = f", and the root mean square {max(means, default=0):.1e}" * bool(quantize)
    print(f"{count} with {peer}; the largest error is {max(errors, default=0):.1e}{mean}")


def _with_wide_indices(array: Any, type: Any) -> Any:
    """The interpreter's have 64 bits, whatever the target's have."""
    from ..ir import IndexType

    return array.astype("int64") if isinstance(type.element.element, IndexType) else array
