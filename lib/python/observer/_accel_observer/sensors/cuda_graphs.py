"""Counts the replays and captures of CUDA graphs.

A replay is progress that the Flight Recorder does not see. A capture forbids most CUDA calls in
every thread of the process, including the observer's.
"""

from __future__ import annotations

import time
from _thread import allocate_lock

from .. import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

replays = 0
# The number of captures in progress.
captures = 0
# The observer holds this lock during a call that would break a capture, so that none can begin.
capture_lock = allocate_lock()
# The start and end of each recent capture, on the Flight Recorder's clock.
_spans: list[tuple[int, int]] = []
_MAX_SPANS = 1000
_began = 0


def watch() -> None:
    hooks.after_import("torch.cuda.graphs", _watch_graphs)


def _watch_graphs(module: ModuleType) -> None:
    """Wraps the methods of CUDAGraph, which torch.compile's graphs use too."""
    hooks.before_call(module.CUDAGraph, "capture_begin", lambda *_, **__: _count_captures(1))
    hooks.after_call(module.CUDAGraph, "capture_end", lambda *_, **__: _count_captures(-1))
    hooks.before_call(module.CUDAGraph, "replay", _count_replay)


def was_capturing(at: int) -> bool:
    """True if a capture was in progress at the time `at`, in nanoseconds since the epoch."""
    return any(began <= at <= ended for began, ended in _spans)


def _count_captures(change: int) -> None:
    global captures, _began
    with capture_lock:
        if not captures:
            _began = time.time_ns()
        captures += change
        if not captures:
            _spans[:] = *_spans[1 - _MAX_SPANS :], (_began, time.time_ns())


def _count_replay(*_: object) -> None:
    global replays
    replays += 1
