"""The index dialect: arith's operations under other names, on 64 bits."""

from __future__ import annotations

import numpy as np

from ..ir import INDEX
from .arith import BINARY, CASTS, binary_rule, cast_rule, compare_integers
from .lanes import elementwise
from .rules import computes
from .values import dtype_of

for _name in (
    *("add", "sub", "mul", "divs", "divu", "ceildivs", "ceildivu", "floordivs", "rems", "remu"),
    *("maxs", "maxu", "mins", "minu", "shl", "shrs", "shru", "and", "or", "xor"),
):
    binary_rule(f"index.{_name}", BINARY[f"arith.{_name}i"])

cast_rule("index.casts", CASTS["index_cast"])
cast_rule("index.castu", CASTS["index_castui"])
elementwise("index.cmp", lambda op, a, b: compare_integers(op.props["pred"], a, b, INDEX))
elementwise("index.sizeof", lambda op: np.int64(INDEX.width))


for _name in ("index.constant", "index.bool.constant"):
    computes(_name)(lambda op: dtype_of(op.result.type).type(op.props["value"]))
