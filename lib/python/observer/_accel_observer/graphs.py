"""Follows CUDA graphs. Their replays are work that no recorder sees, and their captures forbid most
CUDA calls in every thread of the process."""

from __future__ import annotations

import time
from _thread import allocate_lock

from . import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

replays = 0
#: The captures that have begun and not ended.
captures = 0
#: The observer holds this while it makes a call that would spoil a capture.
no_new_capture = allocate_lock()
#: When each of the latest captures began and ended, on the clock of the Flight Recorder.
_spans: list[tuple[int, int]] = []
_MOST_SPANS = 1000
_began = 0


def watch() -> None:
    hooks.after_import("torch.cuda.graphs", _watch_graphs)


def _watch_graphs(module: ModuleType) -> None:
    """torch.compile's graphs go through this class too."""
    hooks.before_call(module.CUDAGraph, "capture_begin", lambda *_, **__: _count_captures(1))
    hooks.after_call(module.CUDAGraph, "capture_end", lambda *_, **__: _count_captures(-1))
    hooks.before_call(module.CUDAGraph, "replay", _count_replay)


def was_capturing(at: int) -> bool:
    return any(began <= at <= ended for began, ended in _spans)


def _count_captures(change: int) -> None:
    global captures, _began
    with no_new_capture:
        if not captures:
            _began = time.time_ns()
        captures += change
        if not captures:
            _spans[:] = *_spans[1 - _MOST_SPANS :], (_began, time.time_ns())


def _count_replay(*_: object) -> None:
    global replays
    replays += 1
