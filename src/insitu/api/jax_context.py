"""What, besides its arguments, decides whether JAX would trace a function again."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

jax = import_module("jax")


class Context:
    """Stands for JAX's settings, until its caches are cleared. It is equal only to itself."""


def _new_context() -> Context:
    return Context()


# Each trace makes a new one, and a call without a trace returns that of the trace that it reuses.
# So JAX's own cache decides when two contexts are the same. No array goes in or out.
jax.tree_util.register_static(Context)
current: Callable[[], Context] = jax.jit(_new_context)
