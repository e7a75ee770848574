"""Rewrites on buffer code that remove copies and allocations."""
