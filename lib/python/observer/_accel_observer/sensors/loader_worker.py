"""Runs in a DataLoader's worker, and says what the worker is doing and how much memory it takes."""

from __future__ import annotations

import time

from .. import frames, thread_state

# To count a process's own pages, Linux walks all its page tables. That may take this share of the
# time, and happens at most once in _SHORTEST_INTERVAL seconds.
_SHARE_OF_TIME = 0.005
_SHORTEST_INTERVAL = 2

_memory = 0
_due_at = 0.0


def sample(thread: int) -> frames.Json | None:
    """Returns the line at which the worker is making a batch, or None if it is not making one."""
    stack = thread_state.calls(thread)
    # A forked worker's stack goes on with the calls that its rank was in at the fork.
    for depth, (code, *_) in enumerate(stack):
        if code.co_name == "fetch" and code.co_filename.endswith("/_utils/fetch.py"):
            return frames.place(stack[:depth])
    return None


def own_memory() -> int:
    """Returns the resident bytes that this process shares with no other.

    A forked worker shares its rank's pages until one of the two writes to them, so the sum of their
    resident sizes would count those pages many times.
    """
    global _memory, _due_at
    if time.monotonic() >= _due_at:
        began = time.thread_time()  # The clock on the wall would also count waits for the GIL.
        with open("/proc/self/smaps_rollup", "rb") as file:
            lines = [line.split() for line in file if line.startswith(b"Private_")]
        _memory = sum(int(line[1]) for line in lines) << 10
        cost = time.thread_time() - began
        _due_at = time.monotonic() + max(cost / _SHARE_OF_TIME, _SHORTEST_INTERVAL)
    return _memory
