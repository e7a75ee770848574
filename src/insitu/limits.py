"""The limits on a program, each far above real use. docs/limits.md gives them to users."""

NESTING = 100  # Of regions, types, attributes and named sequences: all are walked by recursion.
AFFINE_DEPTH = 256
ALIAS_CHARACTERS = 1 << 20  # What the aliases in one alias, or in a location as text, stand for.
RANK = 256
LISTED_ELEMENTS = 1 << 24  # In a literal that is not in hex.
REPEATED_BYTES = 1 << 28  # Of a sparse or listed constant, or a splat that a file has to hold.
UNPACKED_RATIO = 16  # Of an archive's contents to its size, if they exceed REPEATED_BYTES.
EVALUATED_ELEMENTS = 1 << 26  # Computed to learn a size, an axis or a mode, beside work on weights.
BYTECODE_SECONDS = 5  # To read a serialized jax.export, and as many again for each MiB of it.
TRANSFORM_LENGTH = 1 << 26  # Of a Fourier transform, whose tables are as long.
NEAR_DATA_BYTES = 7 << 28  # Of an object. Code reaches 2 GiB, and the rest of a program needs room.
ADDRESSABLE_BYTES = 1 << 47  # Of a tensor, a buffer and the arena.
# LLVM's instruction selector takes minutes, and then aborts, somewhere above these.
INTEGER_BITS = 1 << 12
VECTOR_LANES = 1 << 12
VECTOR_ELEMENTS = 1 << 18
VECTOR_ROWS = 1 << 16
BLOCK_INSTRUCTIONS = 1 << 17  # Without a branch among them.
UNROLLED_OPS = 1 << 20
ALIGNMENT_BYTES = 1 << 20
HANDLE_ENTRIES = 1 << 22
