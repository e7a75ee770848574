"""`python -m insitu`, for where the `insitu` command is not on the PATH."""

import sys

from .cli.main import main

if __name__ == "__main__":
    sys.exit(main())
