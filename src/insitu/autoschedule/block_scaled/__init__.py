"""Weights of few bits, in blocks with a scale each, and the products that read them.

| Module | Its job |
|---|---|
| `codes` | The numbers: rounding floats to codes, and laying those out in words |
| `weights` | The pass: which constants are packed, by what reads them |
| `matrices` | The views of a weight, and the ops that read them |
| `given` | The codes that a model brings |
| `readers` | Products and lookups of a packed weight, as ordinary ops that expand each element |
| `kernel` | The plan for such a product |
| `tiles`, `integer_tiles` | What one of its register tiles computes, on floats or on integers |
| `operands` | Rounding its other operand to integers at run time |
"""
