"""From loops, vectors and buffers to LLVM IR, object files and C headers."""
