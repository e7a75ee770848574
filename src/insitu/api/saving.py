"""`insitu.save`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .. import progress
from ..backend import standalone
from ..errors import InputError
from ..system import default_float_mode
from .compiling import recipe_for, with_defaults
from .recipe import paths_to_save
from .torch_module import exported_from, is_module


@default_float_mode()
def save(
    model: Any,
    path: str | os.PathLike[str],
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    name: str | None = None,
    emit: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    **options: Any,
) -> None:
    """Compile a model straight to files, as `insitu compile` does, with no code for Python.

    Args:
        model: Whatever `insitu.compile` takes, or a `torch.nn.Module`.
        example_inputs, example_kwargs, dynamic_shapes: For a module, as for `insitu.from_torch`.
        name, emit, weights: As for `Program.save`.
        options: Those of `insitu.compile`, other than `cache`.
    """
    (output, apart), keywords = paths_to_save(path, weights), with_defaults(options)
    if options.get("cache", False) is not False:
        raise InputError("the cache holds only code for Python; leave out cache")
    if keywords["link"] and (emit or standalone.kind_of(output)) != "shared":
        raise InputError("link has a meaning here only for a shared library")
    with progress.display():
        if is_module(model):
            if example_inputs is None:
                raise InputError("a torch.nn.Module needs example_inputs, after the path")
            model = exported_from(model, example_inputs, example_kwargs, dynamic_shapes).model
        elif any(each is not None for each in (example_inputs, example_kwargs, dynamic_shapes)):
            raise InputError("examples and dynamic_shapes are only for a torch.nn.Module")
        progress.stage("Reading")
        recipe_for(model, **keywords).for_object().save(output, name, emit, apart)
