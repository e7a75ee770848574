"""The frameworks, which are optional."""

from __future__ import annotations

import importlib
from typing import Any


def import_extra(module: str, user: str, remedy: str) -> Any:
    """Only a package that is absent gets the hint. One that is broken tells its own story."""
    package = module.partition(".")[0]
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        message = f"{user} needs the package '{package}', which is not installed; run: {remedy}"
        raise ModuleNotFoundError(message, name=package) from None
    return importlib.import_module(module)
