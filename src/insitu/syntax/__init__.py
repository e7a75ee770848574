"""MLIR text to IR and back."""

from .format import Directive as Directive
from .parser import Parser as Parser
from .parser import parse_attribute as parse_attribute
from .parser import parse_module as parse_module
from .parser import parse_type as parse_type
from .printer import Printer as Printer
from .printer import print_module as print_module
from .state import OpState as OpState
