"""Compiled modules against eager PyTorch."""

import copy

import insitu

from .tools import require_module

torch = require_module("torch")


def module_of(forward, **attributes):
    """With `attributes`, `forward` gets the module first."""

    def method(self, *args):
        return forward(self, *args) if attributes else forward(*args)

    module = type("Model", (torch.nn.Module,), {"forward": method})().eval()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def assert_same_calls(module, *calls, **options):
    """Compiles for the first call's arguments, and makes each call in turn."""
    eager, fast = copy.deepcopy(module), insitu.from_torch(module, calls[0], **options)
    for call in calls:
        ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
        with torch.no_grad():
            expected = eager(*theirs)
        torch.testing.assert_close(fast(*ours), expected, atol=1e-5, rtol=1e-4, equal_nan=True)
        torch.testing.assert_close(ours, theirs, equal_nan=True)
    return fast
