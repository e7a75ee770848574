"""What kind of op one is. A declaration lists its traits, and passes ask `op.has(TRAIT)`."""

from __future__ import annotations

from collections.abc import Iterable

PURE = "pure"  # No effect of its own. The ops in its regions may still have some.
SPECULATABLE = "speculatable"  # Pure, and defined for all operands: it may run where it would not.
SAFE_IF_STATIC = "safe_if_static"  # Pure, and with static shapes the verifier checks its bounds.
TERMINATOR = "terminator"
ISOLATED = "isolated"  # Its regions use no value from outside.
SYMBOL_TABLE = "symbol_table"
COMMUTATIVE = "commutative"
ELEMENTWISE = "elementwise"  # Applies to scalars, and lane by lane to vectors and tensors.
CALL = "call"
SHAPE_QUERY = "shape_query"  # It looks at no element of its shaped operand.
MASKING = "masking"  # The ops in its region work on only some of their lanes.
WRAPPER = "wrapper"  # The ops in its region are parts of it: none may be added, moved or erased.

# Its first result, a tensor or memref, shows elements of its first operand. Which, and where:
VIEW = "view"  # Any, anywhere.
SLICE = "slice"  # Those of `Slice.of(op)`.
RESHAPE = "reshape"  # All, in row-major order.
CAST = "cast"  # All, each at the same indices.

ALLOCATION = "allocation"  # Its result is a new memref.
ON_HEAP = "on_heap"  # That has to be freed.
FRESH = "fresh"  # That shares no memory with an operand.
UNINITIALIZED = "uninitialized"  # That is fresh, and holds nothing yet.
STACK_SCOPE = "stack_scope"  # What its regions put on the stack is freed where they end.

LOAD = "load"  # Its result is one element of its first operand, a memref.
STORE = "store"  # It writes its first operand as one element of its second, a memref.
INSERTION = "insertion"  # Its result is its second operand, a tensor, with its first as a part.

CARRIER = "carrier"  # Values pass through its regions as `analysis/channels.py` describes.
LOOP = "loop"  # Its regions may run any number of times. See `loops.py`.
FOR_LOOP = "for_loop"  # Sequential, with one counter. Its last operands are the values it carries.
PARALLEL_LOOP = "parallel_loop"  # Its trips have no order.
RUNS_ONCE = "runs_once"  # One of its regions runs, at most once, and yields its results.
CONDITIONAL = "conditional"  # Its operands choose that region.

_IMPLIED = {
    **dict.fromkeys((SLICE, RESHAPE, CAST), (VIEW,)),
    **dict.fromkeys((SPECULATABLE, SAFE_IF_STATIC), (PURE,)),
    **dict.fromkeys((ON_HEAP, FRESH), (ALLOCATION,)),
    UNINITIALIZED: (FRESH, ALLOCATION),
    FOR_LOOP: (LOOP, CARRIER),
    PARALLEL_LOOP: (LOOP,),
    CONDITIONAL: (RUNS_ONCE, CARRIER),
}


def with_implied(traits: Iterable[str]) -> frozenset[str]:
    return frozenset(each for trait in traits for each in (trait, *_IMPLIED.get(trait, ())))
