"""The passes that lower what frameworks export."""

from __future__ import annotations

from .definition import Pass

PASSES = [
    Pass(
        "tf-to-hlo-pipeline",
        "Turn TensorFlow ops into StableHLO",
        "insitu.importers.tensorflow:lower_to_stablehlo",
    ),
    Pass(
        "stablehlo-legalize-to-linalg",
        "Turn StableHLO, MHLO and CHLO ops into linalg, tensor, arith and scf",
        "insitu.importers:lower_to_linalg",
        aliases=("hlo-legalize-to-linalg", "mhlo-legalize-to-std"),
    ),
]
