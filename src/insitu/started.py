"""When the package was imported. The disk cache is off once a source file is newer than that."""

import time

IMPORTED_AT = time.time()
