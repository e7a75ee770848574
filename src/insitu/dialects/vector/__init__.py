"""The vector dialect: n-dimensional values in registers, of fixed or scalable length."""

from . import lengths as lengths
from . import masks as masks
from . import memory as memory
from . import printing as printing
from . import reductions as reductions
from . import shapes as shapes
from .masks import MASKABLE as MASKABLE
from .masks import mask_of as mask_of
from .masks import mask_type as mask_type
from .masks import masked_op as masked_op
from .reductions import KINDS as KINDS
from .reductions import contraction_space as contraction_space
from .shapes import POISON_INDEX as POISON_INDEX
from .shapes import position as position
from .transfers import base_axes as base_axes
from .transfers import minor_identity as minor_identity
from .transfers import moving_axes as moving_axes
from .transfers import transfer_mask_type as transfer_mask_type
from .transfers import transfer_read as transfer_read
from .transfers import transfer_write as transfer_write
from .transfers import transferred_type as transferred_type

TRANSFERS = ("vector.transfer_read", "vector.transfer_write")
