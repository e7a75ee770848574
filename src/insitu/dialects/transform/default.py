"""The transform ops in which the default schedule is written down."""

from __future__ import annotations

from ..common import props
from .declaring import HANDLES, declare

declare("insitu.prepare", results={"ops": HANDLES})
declare(
    "insitu.step",
    "$kind $targets",
    operands={"targets": HANDLES},
    results={"remaining": HANDLES},
    props={"kind": props.STRING},
)
