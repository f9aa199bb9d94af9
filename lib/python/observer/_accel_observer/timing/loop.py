"""Learns the shape of the training loop: where its backward passes are, and when it evaluates."""

from __future__ import annotations

import sys
from types import CodeType, FrameType

from .. import thread_state
from ..sensors import steps

# The lines of the first passes are all noted, and those of later ones at this interval.
_FIRST_PASSES, _INTERVAL = 16, 251
_MOST_FUNCTIONS = 256

# True from a call of `Module.eval` until the next backward pass.
is_evaluating = False

# For each function that has led to a backward pass, the last of its lines that has done so.
_backward_lines: dict[CodeType, int] = {}
_passes = 0
_evaluated_at = -2


def before_backward() -> None:
    global is_evaluating, _passes
    is_evaluating = False
    _passes += 1
    if _passes > _FIRST_PASSES and (_passes % _INTERVAL or len(_backward_lines) > _MOST_FUNCTIONS):
        return
    frame: FrameType | None = sys._getframe(1)
    while frame:
        _backward_lines[frame.f_code] = max(_backward_lines.get(frame.f_code, 0), frame.f_lineno)
        frame = frame.f_back


def before_eval(_: object) -> None:
    """A loop that calls `eval` in every step runs a teacher or a sampler as part of its step."""
    global is_evaluating, _evaluated_at
    is_evaluating |= steps.done - _evaluated_at > 1
    _evaluated_at = steps.done


def leads_to_backward(stack: list[thread_state.Call]) -> bool:
    """True if the stack is above the backward pass in the loop, where it may compute the loss."""
    for code, line, _ in stack:
        if code in _backward_lines:
            return (line or 0) <= _backward_lines[code]
    return False
