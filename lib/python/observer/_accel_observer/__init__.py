"""Tells the supervisor what this process does, with the messages of lib/protocol/shared.

It is loaded before the job's own code, into any Python from 3.8 on. So it imports little and never
torch, prints nothing, and gives less where something is missing.
"""

import os


def load() -> None:
    """For a template, whose ranks then only start it."""
    from . import accelerate_adapter, ending, lightning_adapter, loader_workers, store  # noqa: F401


def start() -> None:
    if not os.environ.get("ACCEL_OBSERVER") or os.environ.get("ACCEL_OBSERVE") == "0":
        return
    from . import ending, graphs, loader_workers, observer, store, unconnected

    observer.start()
    ending.watch()
    graphs.watch()
    store.watch()
    loader_workers.watch()
    if unconnected.is_checked():
        from . import accelerate_adapter, lightning_adapter

        unconnected.watch()
        accelerate_adapter.watch()
        lightning_adapter.watch()
