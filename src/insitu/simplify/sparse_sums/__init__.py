"""Adds a tensor that is zero outside some slices to what a loop carries, at the cost of the slices.

    %zeros = linalg.fill 0.0                          %old = extract_slice %carried[%i]
    %sparse = insert_slice %part into %zeros[%i]  =>  %new = add %old, %part
    %next = add %carried, %sparse                     %next = insert_slice %new into %carried[%i]

The gradient of a loop that reads slices has this form.
"""

from .loops import add_in_slices

__all__ = ["add_in_slices"]
