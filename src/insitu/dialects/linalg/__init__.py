"""The linalg dialect.

Every structured op, named or not, has the operand groups `inputs` and `outputs`, indexing maps,
iterator types, and a body with one argument for each operand. The body says what it computes.
"""

from . import composite as composite
from . import ops as ops
from . import relayout as relayout
from .builders import build_elementwise as build_elementwise
from .builders import build_generic as build_generic
from .builders import build_named as build_named
from .builders import fill as fill
from .structured import STRUCTURED as STRUCTURED
from .structured import indexing_maps as indexing_maps
from .structured import inputs as inputs
from .structured import is_structured as is_structured
from .structured import iterator_types as iterator_types
from .structured import loop_ranges as loop_ranges
from .structured import outputs as outputs
