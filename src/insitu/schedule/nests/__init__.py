"""Primitives on nests of `scf.for` loops that load and store single elements of memrefs."""
