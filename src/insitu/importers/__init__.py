"""From the dialects that frameworks export to linalg, tensor, arith and scf."""

from __future__ import annotations

import importlib
from collections.abc import Collection
from typing import Any

from ..dialects import func
from ..ir import BaseTensorType, ComplexType, Operation
from ..ir.bodies import defined_values
from ..ir.rewrite import rewrite
from .names import name_interface

_DIALECTS = frozenset(("stablehlo", "mhlo", "chlo", "sdy", "tf", "tm_tensor", "tosa"))


def lower_to_linalg(module: Operation, entries: Collection[Operation] = ()) -> None:
    """Replace every StableHLO, MHLO, CHLO, Shardy, TensorFlow, TMTensor and TOSA op.

    Public functions and `entries` keep their tensor types; only tuples are spread out, and tokens
    dropped. Other functions get signless integers, and scalars for tensors of rank 0.
    """
    for entry in entries:
        name_interface(entry)
    present = _DIALECTS.intersection(n.partition(".")[0] for n in {op.name for op in module.walk()})
    if "tf" in present:
        from .tensorflow import lower_to_stablehlo

        lower_to_stablehlo(module)
    if "tm_tensor" in present:
        from . import tm_tensor

        rewrite(module, tm_tensor.RULES)
    if present:
        from .stablehlo import convert
        from .stablehlo.quantized import expand_quantized

        expand_quantized(module)
        if "tosa" in present:
            from . import tosa

            tosa.lower_to_stablehlo(module)
        convert(module, entries)


def drop_signedness(function: Operation) -> None:
    """Make a function's tensors of integers signless. No bit changes."""
    signature = func.signature(function)
    types = (t for t in (*signature.inputs, *signature.results) if isinstance(t, BaseTensorType))
    if any(getattr(type.element, "signedness", "") for type in types):
        from .stablehlo.functions import make_signless

        make_signless(function)


def split_complex(
    module: Operation, strict_fp: bool = False, has_fixed_lanes: bool = False
) -> bool:
    """Leave only real numbers. Says whether there were others.

    Memrefs, and the signatures of public functions, get integers with the bits of the numbers.
    """
    types = {value.type for op in module.walk() for value in defined_values(op)}
    if not any(isinstance(type.element, ComplexType) for type in types):
        return False
    from .complex.stage import make_real

    make_real(module, strict_fp, has_fixed_lanes)
    return True


def import_extra(module: str, user: str, remedy: str) -> Any:
    """Import an optional framework. An absent one gets a hint; a broken one, its own error."""
    package = module.partition(".")[0]
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        message = f"{user} needs the package '{package}', which is not installed; run: {remedy}"
        raise ModuleNotFoundError(message, name=package) from None
    return importlib.import_module(module)
