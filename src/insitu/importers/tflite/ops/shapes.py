"""Ops that only move elements."""

from __future__ import annotations

from ...arrays import Array
from ..site import Site, rule


@rule("RESHAPE")
def _reshape(site: Site, x: Array, shape: Array | None) -> Array:
    return x.reshape(site.result.tensor.shape)
