"""The rules. Importing a module enters its own in the table."""

from . import elementwise as elementwise
from . import shapes as shapes
