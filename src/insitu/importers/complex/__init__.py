"""Complex numbers to real ones, which are all that the later stages know.

In memory that others see, a number is packed: its real part, then its imaginary part, held as one
integer (`packing`). Everywhere else, a value is two: a plane of real parts and one of imaginary
parts (`planes`). `stablehlo/complex_math.py` has what each op does to those.
"""
