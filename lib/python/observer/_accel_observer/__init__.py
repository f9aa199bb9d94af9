"""Tells accel's supervisor what this process does, in the terms of lib/contract/facts.hpp.

It is loaded before the job's own code, into any Python from 3.8 on. So it imports little and never
torch, prints nothing, and gives less where something is missing.
"""

import os


def load() -> None:
    """For a template, whose ranks then only start it."""
    from . import ending, store  # noqa: F401


def start() -> None:
    if not os.environ.get("ACCEL_OBSERVER") or os.environ.get("ACCEL_OBSERVE") == "0":
        return
    from . import ending, observer, store

    observer.start()
    ending.watch()
    store.watch()
