"""Factorizations and solvers, written on the array builder. All take batches, real or complex.

`lapack` maps the routines that JAX calls to them. `batches` has the loops that they share.
"""
