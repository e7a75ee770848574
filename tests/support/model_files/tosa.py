from importers.test_tosa import CONTROL, FAMILIES, WIDE

from insitu.dialects import func
from insitu.pipeline.entries import find_entries

from ..tools import require
from ..tosa_cases import program, upstream_run

SUFFIX = ".mlir"
RUN_SHARE = 1  # Few mutants are accepted.


def originals():
    require("mlir-runner-22")
    families = [[CONTROL, WIDE], *([program([case]) for case in family] for family in FAMILIES)]
    return [[{"model.mlir": text.encode()} for text in family] for family in families]


def peer(path, model, arguments):
    """MLIR's lowering. It checks little of what TOSA calls an error, and then gives any value."""
    (entry,) = find_entries(model.module(), [None])
    return upstream_run(path.read_text(), entry.props["sym_name"], func.signature(entry), arguments)
