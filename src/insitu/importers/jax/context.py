"""What, besides its arguments, decides whether JAX would trace a function again."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module

jax = import_module("jax")
linear_util = import_module("jax.extend.linear_util")


class Context:
    """Stands for JAX's settings, until its caches are cleared. It is equal only to itself."""


# JAX's own memoizer keys on all that changes a trace, on this thread, and `jax.clear_caches`
# empties it. Calling an empty `jax.jit` would tell the same, but takes three times as long.
_maker = linear_util.wrap_init(
    Context, debug_info=jax.api_util.debug_info("insitu.jit", Context, (), {})
)
current: Callable[[], Context] = partial(linear_util.cache(lambda _: Context()), _maker)
