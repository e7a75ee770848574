"""The assertions by which an importer checks indices that come from data."""

from __future__ import annotations

from ..ir import Operation

CHECKS_INDEX = "insitu.checks_index"


def drop_index_checks(module: Operation) -> None:
    for op in module.walk():
        if CHECKS_INDEX in op.attrs and op.name == "cf.assert":
            op.erase()
