"""Rewrites ops into simpler ones, down to those that code generation takes."""

from .stages import decompose, decomposed_ops, lower_for_codegen, lowered_ops

__all__ = ["decompose", "decomposed_ops", "lower_for_codegen", "lowered_ops"]
