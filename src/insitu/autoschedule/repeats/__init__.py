"""Schedules and bufferizes equal kernels once, whatever their weights are.

| Module | Does |
|---|---|
| `segments` | Cuts a function where nothing would fuse, and finds the equal parts |
| `scheduling` | Schedules the first of those, and makes it a function that all of them call |
| `instances` | Puts the bufferized function back in place of each call |

So the arena, the threads and the reports see each layer, as if it had been compiled by itself.
"""

from .instances import Instances
from .scheduling import schedule_repeats_once

__all__ = ["Instances", "schedule_repeats_once"]
