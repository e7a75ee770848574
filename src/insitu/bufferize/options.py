"""What to bufferize, and under which conventions."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

Layout = Literal["infer-layout-map", "identity-layout-map", "fully-dynamic-layout-map"]


class Options(NamedTuple):
    """The defaults are upstream's conventions. `whole_program` switches to ours."""

    function_boundaries: bool = True
    # Arguments of exported functions are read-only, and results go into the caller's buffers.
    whole_program: bool = False
    exported: Collection[str] = ()  # Besides the public functions.
    donated: Mapping[str, Collection[int]] = MappingProxyType({})
    consumes_arguments: bool = False  # Whether exported functions may overwrite all of theirs.
    dialects: Collection[str] = ()  # Dialects or ops. If given, all others stay on tensors.
    allow_unknown_ops: bool = False
    boundary_layout: Layout = "infer-layout-map"
    unknown_layout: Layout = "fully-dynamic-layout-map"
    alignment: int | None = 64
    copy_before_write: bool = False
    unanalysed_functions: Collection[str] = ()  # These copy before each write.
    check_parallel_regions: bool = True
    must_infer_memory_space: bool = False
    encoding_is_memory_space: bool = False
    check: bool = False

    @property
    def converts_signatures(self) -> bool:
        return self.function_boundaries and (not self.dialects or "func" in self.dialects)

    def selects(self, name: str) -> bool:
        """Whether ops of this name are to be bufferized."""
        return not self.dialects or name in self.dialects or name.partition(".")[0] in self.dialects
