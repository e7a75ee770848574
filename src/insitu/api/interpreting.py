"""A model under the NumPy interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import interpret
from ..dialects import func
from ..dialects.vector.lengths import program_vscale, vscale_for
from ..errors import Source
from ..importers import lower_to_linalg
from ..importers.model import Model
from ..lowering.oversized import refuse_oversized
from ..pipeline.entries import find_entries
from ..pipeline.names import names_of
from ..pipeline.user_schedule import run_next_part, take_script
from ..simplify.sizes import require_sizes
from .collector import collector_paused
from .options import checked_sizes


class Interpreted:
    """Its entries share one state. Without `is_scheduled`, a script in the model does not run."""

    def __init__(
        self,
        model: Model,
        entries: Sequence[str] | None,
        vector_bits: int | None = None,
        schedule: Source | None = None,
        is_scheduled: bool = True,
        usual_vscale: int = 1,
        sizes: object = None,
    ) -> None:
        with collector_paused():
            self._module = module = model.for_sizes(checked_sizes(sizes)).module()
            script = take_script(module, schedule)
            functions = find_entries(module, entries or [None])
            lower_to_linalg(module, functions)
            if sizes:
                require_sizes(functions, dict(checked_sizes(sizes)))
            refuse_oversized(module)
            functions = run_next_part(script, functions) if is_scheduled else functions
        self.entries = {
            each.props["sym_name"]: (func.signature(each), names_of(each, func.signature(each)))
            for each in functions
        }
        self._vscale = program_vscale(module, vector_bits and vscale_for(vector_bits), usual_vscale)
        self._state: dict[Any, Any] = {}

    def run(self, entry: str, arguments: Sequence[Any]) -> list[Any]:
        return interpret.run(self._module, entry, arguments, vscale=self._vscale, state=self._state)
