from importers.test_tosa import CONTROL, FAMILIES, WIDE

from ..tosa_cases import program

SUFFIX = ".mlir"

peer = None  # MLIR's lowering takes seconds, and does not check what TOSA calls an error.


def originals():
    families = [[CONTROL, WIDE], *([program([case]) for case in family] for family in FAMILIES)]
    return [[{"model.mlir": text.encode()} for text in family] for family in families]
