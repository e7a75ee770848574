"""A program's arguments and results by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from .parameters import Parameter


class _Fields(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None  # None for an open size, or for an unknown rank.


class Port(_Fields):
    """It unpacks to its three fields. If it is quantized, `q` means `(q - zero_point) * scale`."""

    scale: float | None = None
    zero_point: int | None = None

    def __repr__(self) -> str:
        more = "" if self.scale is None else f", scale={self.scale}, zero_point={self.zero_point}"
        return f"{super().__repr__()[:-1]}{more})"


def ports_of(
    names: Sequence[str],
    parameters: Sequence[Parameter],
    quantized: Mapping[int, tuple[float, int]],
) -> tuple[Port, ...]:
    ports = tuple(Port(name, each.dtype, each.shape) for name, each in zip(names, parameters))
    for position, (scale, zero_point) in quantized.items():
        ports[position].scale, ports[position].zero_point = scale, zero_point
    return ports


def in_order(names: Sequence[str], given: Mapping[str, Any]) -> list[Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"expected the inputs by name, but got {type(given).__name__}")
    known = set(names)
    if unknown := [name for name in given if name not in known]:
        raise no_such_input(unknown[0], names)
    if missing := [name for name in names if name not in given]:
        raise InputError(f"the input {missing[0]!r} is missing")
    return [given[name] for name in names]


def no_such_input(name: object, names: Sequence[str]) -> InputError:
    return InputError(f"no input is named {name!r}; these are: {', '.join(names) or 'none'}")
