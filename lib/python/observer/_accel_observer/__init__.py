"""The observer, which runs in each Python process of a job and reports to the supervisor.

The observer is loaded before the job's own code, into any Python from 3.8 on. So it imports as
little as it can and never torch, prints nothing, and reports less where something is missing. To
save import time, its modules define TYPE_CHECKING themselves instead of importing `typing`, and use
C modules such as `_socket` instead of their Python wrappers.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import TypeVar

    T = TypeVar("T")


def try_or(action: Callable[[], T], default: T) -> T:
    """Returns the result of `action`, or `default` if it raises.

    The observer relies on private names that may change, and must never make the job fail.
    """
    try:
        return action()
    except Exception:
        return default


def load() -> None:
    """Imports this package's modules before --preload forks the ranks, which then only `start`."""
    from . import adapters, ending, loader_workers, store  # noqa: F401


def _watch_debuggers(bdb: ModuleType) -> None:
    from .debugger import pdb_hooks

    pdb_hooks.watch(bdb)


def start() -> None:
    """Connects to the supervisor and installs all hooks, unless this process is not observed."""
    if not os.environ.get("ACCEL_OBSERVER") or os.environ.get("ACCEL_OBSERVE") == "0":
        return
    from . import adapters, autosave, checks, ending, loader_workers, observer, store, timing
    from .hooks import after_import
    from .sensors import cuda_graphs, steps

    observer.start()
    ending.watch()
    cuda_graphs.watch()
    steps.watch()
    timing.watch()
    store.watch()
    loader_workers.watch()
    after_import("bdb", _watch_debuggers)
    if checks.is_on():
        checks.watch()
        if checks.unconnected.is_checked():
            adapters.watch_for_unconnected_ranks()
    if autosave.is_on():
        adapters.watch_for_trainings()
