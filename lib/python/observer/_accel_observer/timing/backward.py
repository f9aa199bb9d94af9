"""Times the wait for the gradients at the end of DistributedDataParallel's backward pass.

DDP exchanges gradients while the pass still computes, and only the wait after the last gradient
delays the training. DDP waits in a callback of autograd's engine. The engine runs its callbacks in
order, so one that is queued when the pass begins runs just before that wait.
"""

from __future__ import annotations

import sys
from time import perf_counter
from typing import Any

import torch

from .. import timing
from ..sensors import readback
from . import loop, spans

_is_running = False
_weight = 0.0
_hook: Any = None
_is_waiting = False
_began = 0.0
_communication_before = 0.0


def begin(arguments: tuple[Any, ...]) -> bool:
    """Called before a pass, with the engine's arguments. Returns True if `end` is to follow."""
    global _is_running, _weight, _hook, _began, _communication_before
    if _is_running or spans.thread is None:
        return False
    loop.before_backward()
    if spans.gpu:
        spans.gpu.before_backward()
    compiler = sys.modules.get("torch._dynamo.compiled_autograd")
    if not timing.has_replicas or (compiler and compiler.compiled_autograd_enabled):
        return False  # Compiled autograd would compile the hook too.
    _weight = spans.draw("backward")
    if _weight:
        node = getattr(arguments[0][0], "grad_fn", None)
        if node is None or not readback.is_safe():
            return False
        _hook = node.register_prehook(_queue_callback)
    _is_running, _began = True, perf_counter()
    _communication_before = spans.seconds[spans.COMMUNICATION]
    return True


def _queue_callback(_: object) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(_begin_waiting)


def _begin_waiting() -> None:
    global _is_waiting
    _is_waiting = _is_waiting or (_is_running and spans.begin(spans.COMMUNICATION, _weight))


def end() -> None:
    """Accounts for a pass.

    In a fast loop only some passes get the hook. The others count wholly as communication, and each
    measured pass takes the computing out again for all that it stands for. A rare long wait is thus
    never missed.
    """
    global _is_running, _is_waiting, _hook
    in_spans = spans.seconds[spans.COMMUNICATION] - _communication_before
    whole = perf_counter() - _began - in_spans
    wait = spans.end() if _is_waiting else 0
    spans.seconds[spans.COMMUNICATION] += (1 - _weight) * (whole - wait)
    _is_running = _is_waiting = False
    if _hook is not None:
        _hook.remove()
        _hook = None
