"""Running buffer code natively as it is written, with no pass in between, beside the interpreter."""

import numpy as np

from insitu import interpret, targets
from insitu.api import Program
from insitu.api.image import images_of
from insitu.backend.lowered import Entry, Lowered
from insitu.bufferize.memory import Arena
from insitu.dialects import func
from insitu.ir import I8, MemRefType
from insitu.lowering.index_width import narrow_indices
from insitu.lowering.vectors.hardware import settle_lengths
from insitu.lowering.vectors.stage import lower_vectors
from insitu.lowering.wide_indices import keep_wide
from insitu.pipeline.entries import find_entry
from insitu.pipeline.settings import Options
from insitu.syntax import parse_module


def program_of(lowered, options):
    return Program(images_of(lowered, options), options)


def compile_as_written(text, strict_fp=False, target=None):
    module = parse_module(text)
    entry = find_entry(module, None)
    target = target or targets.host()
    settle_lengths(module, [entry], target, None)
    lower_vectors(module, target, strict_fp)
    keep_wide(module, target.pointer_bits)
    narrow_indices(module, target.pointer_bits)
    signature, arena = func.signature(entry), MemRefType([None], I8)
    inputs = list(zip(signature.inputs, func.argument_attributes(entry)))
    func.set_signature(entry, [*inputs, (arena, {})], [(type, {}) for type in signature.results])
    entry.body.add_arg(arena)
    options = Options(target, strict_fp=strict_fp)
    entries = [Entry(entry, signature, {}, {})]
    return program_of(Lowered(module, entries, Arena(0, {}, {}, {}), target, strict_fp), options)


def assert_same(got, want, tolerance=0):
    """With no tolerance, the signs of zeros count too."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "iubc":
        np.testing.assert_array_equal(got, want)
        return
    with np.errstate(invalid="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    if not tolerance:
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def check(text, *argument_lists, tolerance=0, **options):
    """Results, and memref arguments afterwards, are the interpreter's. Returns the program."""
    program, module = compile_as_written(text, **options), parse_module(text)
    for arguments in argument_lists or [()]:
        ours, theirs = ([np.array(a) for a in arguments] for _ in range(2))
        want = interpret.run(module, "main", theirs)
        for pair in zip(program(*ours) + ours, want + theirs, strict=True):
            assert_same(*pair, tolerance)
    return program
