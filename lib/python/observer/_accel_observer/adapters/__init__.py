"""Hooks that detect a training framework running each rank as if it were the whole job.

There is one module for each framework, and none of them imports its framework.
"""

from . import accelerate, lightning


def watch() -> None:
    accelerate.watch()
    lightning.watch()
