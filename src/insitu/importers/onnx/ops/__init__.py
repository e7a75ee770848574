"""The rules. Importing a module enters its own in the table."""

from ..site import RULES as RULES
from . import activations as activations
from . import attention as attention
from . import blocked as blocked
from . import control as control
from . import elementwise as elementwise
from . import fused as fused
from . import indexing as indexing
from . import norms as norms
from . import quantized as quantized
from . import quantized_layers as quantized_layers
from . import random as random
from . import recurrent as recurrent
from . import reductions as reductions
from . import resizing as resizing
from . import sampling as sampling
from . import selection as selection
from . import shapes as shapes
from . import signals as signals
from . import windows as windows
