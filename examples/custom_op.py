"""Teaches the bufferizer an op of your own: `demo.reverse`, which reverses a vector in place."""

from insitu.bufferize import Effects, Update, teach
from insitu.cli.opt import main


def effects(op):
    # Operand 0 is read and written, and result 0 is its buffer afterwards.
    return Effects(updates=[Update(operand=0, result=0)])


def rewrite(op, site):
    # The bufferizer has already copied the operand if its old contents are still needed.
    site.repeat(op, types=[])
    return [site.operands[0]]


teach("demo.reverse", effects, rewrite)

if __name__ == "__main__":
    main()  # insitu-opt, with the new rule.
