"""Adds up the time that the training's thread spends on data, on communication and on saving.

A span is one call that belongs to one of these categories. Spans do not nest: a barrier inside a
save counts as saving. All time outside the spans counts as computing.
"""

from __future__ import annotations

import os
import random
from _thread import get_ident
from time import perf_counter
from typing import TYPE_CHECKING, Any

import torch

from ..sensors import steps
from .gpu_clock import GpuClock

if TYPE_CHECKING:
    from ..frames import Json

DATA, COMMUNICATION, SAVING = "data", "communication", "saving"

# A costly measurement is always made if this many seconds have passed since its last occasion.
# More frequent ones are made at random, and each result stands for at most _MOST_WEIGHT of them.
_UNHURRIED = 0.04
_MOST_WEIGHT = 32

seconds = {DATA: 0.0, COMMUNICATION: 0.0, SAVING: 0.0}
# The thread that trains. Nothing is timed before the first update, which sets it.
thread: int | None = None
# The clock of the training's GPU, if it has one.
gpu: GpuClock | None = None
# The category of the span that is open, if one is.
current: str | None = None

_began = _opened_at = 0.0
_last_occasion = dict.fromkeys([*seconds, "backward", "update"], 0.0)
_random = random.Random().random  # The program's own generator must not be drawn from.


def after_update(optimizer: Any) -> None:
    """Starts the timing at the first update, so that the start-up and the warm-up do not count."""
    global thread, gpu, _began
    if not _began:
        _began = perf_counter()
        os.register_at_fork(after_in_child=_stop)
        gpu = GpuClock.of(optimizer, seconds)
    thread = get_ident()
    if gpu:
        gpu.after_update(is_chosen=draw("update") > 0)


def _stop() -> None:
    global thread, gpu
    thread = gpu = None


def draw(occasion: str) -> float:
    """Decides whether to make a costly measurement now.

    Returns 0 if not, or else the number of such occasions for which the result is to count.
    """
    now = perf_counter()
    gap = now - _last_occasion[occasion]
    _last_occasion[occasion] = now
    if gap >= _UNHURRIED:
        return 1
    weight = _UNHURRIED / gap if gap * _MOST_WEIGHT > _UNHURRIED else _MOST_WEIGHT
    return weight if _random() * weight < 1 else 0


def begin(category: str, weight: float = 0) -> bool:
    """Opens a span and returns True, unless one is open or the calling thread does not train.

    A caller that has drawn a `weight` itself passes it, and the GPU is then certain to be timed.
    """
    global current, _opened_at
    if current or thread is None:
        return False
    # The backward pass on a GPU runs in a thread of torch's own.
    if get_ident() != thread and torch._C._current_graph_task_id() < 0:
        return False
    if gpu:
        if category == DATA:
            gpu.before_fetch()
        gpu.begin(weight or draw(category))
    current, _opened_at = category, perf_counter()
    return True


def end() -> float:
    """Closes the open span, and returns its length on the CPU's clock."""
    global current
    length = perf_counter() - _opened_at
    category, current = current, None
    if category:
        seconds[category] += length
        if gpu:
            gpu.end(category, length)
    return length


def describe() -> Json | None:
    """Returns the Timing of lib/protocol/shared/timing.hpp, or None before the first update."""
    if not _began:
        return None
    totals, now = dict(seconds), perf_counter()
    if category := current:
        totals[category] += now - _opened_at
    moments = {"clock": now - _began, "stepped_at": max(steps.stepped_at - _began, 0)}
    return {**moments, **totals, "loss": steps.loss}
