"""insitu compiles tensor programs in MLIR into native code that computes in place."""

__version__ = "0.1.0"
