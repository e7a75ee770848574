"""The `insitu` and `insitu-opt` commands."""

from ..errors import InsituError
from ..system import require_supported_system

try:
    require_supported_system()
except InsituError as error:  # The commands could not even be imported.
    raise SystemExit(str(error)) from None
