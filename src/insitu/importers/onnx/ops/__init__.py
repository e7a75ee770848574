"""The rules. Importing a module enters its own in the table."""

from . import control as control
from . import elementwise as elementwise
from . import indexing as indexing
from . import reductions as reductions
from . import selection as selection
from . import shapes as shapes
