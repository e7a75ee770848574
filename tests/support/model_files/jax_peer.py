"""JAX's own call of a serialized export. A worker runs this script, since jaxlib may crash."""

import resource
import signal

# XLA hangs under the cap on memory that this process has inherited.
resource.setrlimit(resource.RLIMIT_AS, (resource.getrlimit(resource.RLIMIT_AS)[1],) * 2)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

import jax  # noqa: E402
import numpy as np  # noqa: E402

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
_SECONDS = 5


def call(data, leaves):
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    try:
        exported = jax.export.deserialize(data)
        arguments, keywords = exported.in_tree.unflatten(leaves)
        return list(map(np.asarray, jax.tree.leaves(exported.call(*arguments, **keywords))))
    except Exception:
        return None
