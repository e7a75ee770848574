"""Rewrites ops into simpler ones, down to those that code generation takes."""

from .stages import decompose, lower_for_codegen

__all__ = ["decompose", "lower_for_codegen"]
