"""`fft`, as one `insitu.fft` on real and imaginary planes for each axis."""

from __future__ import annotations

from ... import ir
from ...dialects import arith, tensor
from ...dialects.complex import part_of
from ...dialects.insitu import build_fft
from ...ir import Builder, Value
from .conversion import Site, rule
from .emitting import compute, empty, whole


@rule("fft", dynamic=True)
def _fft(site: Site) -> Value:
    builder, kind, lengths = site.builder, site.props["fft_type"], site.props["fft_length"]
    signal, element = _with_static_lengths(site), site.type.element
    *others, last = enumerate(lengths, signal.type.rank - len(lengths))
    if 0 in lengths:
        return empty(builder, tensor.sizes(builder, signal), element)
    planes = [signal] if kind == "RFFT" else [_plane(builder, signal, p) for p in ("re", "im")]
    # The real transform is along the last axis, on the side where the values are real.
    for axis, length in [*others, last] if kind == "IRFFT" else [last, *others]:
        is_real = "R" in kind and axis == last[0]
        planes = build_fft(builder, planes, axis, length, kind.startswith("I"), is_real)
    if kind == "IRFFT":
        return planes[0]
    sizes, reads = tensor.sizes(builder, planes[0]), list(map(whole, planes))
    return compute(
        builder, sizes, element, reads, lambda b, z: b.value("complex.create", z, element)
    )


def _with_static_lengths(site: Site) -> Value:
    builder, signal, wanted = site.builder, site.operands[0], list(site.props["fft_length"])
    if site.props["fft_type"] == "IRFFT":
        wanted[-1] = wanted[-1] and wanted[-1] // 2 + 1
    for size, length in zip(tensor.sizes(builder, signal)[-len(wanted) :], wanted):
        if isinstance(size, ir.Value):
            fits = arith.compare(builder, "eq", size, length)
            builder.op("cf.assert", [fits], msg=f"{site.op.name} has a size unlike its fft_length")
    shape = [*signal.type.shape[: -len(wanted)], *wanted]
    return tensor.cast(builder, signal, signal.type.with_shape(shape))


def _plane(builder: Builder, signal: Value, part: str) -> Value:
    sizes, element = tensor.sizes(builder, signal), part_of(signal.type.element)
    return compute(
        builder, sizes, element, [whole(signal)], lambda b, z: b.value(f"complex.{part}", z)
    )
