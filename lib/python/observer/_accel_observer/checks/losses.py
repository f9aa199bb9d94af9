"""Reads the loss of each backward pass, and keeps track of the steps in which it was not finite."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..sensors import readback, steps
from . import calls, program

# The launcher need not hear of a longer run of such steps than this.
_LONGEST_RUN = 16

# The last loss that has been read. It is None if that was not finite.
latest: float | None = None

# The first and the last step of the latest run of steps whose loss was not finite.
_first_bad = _last_bad = -1


def watch() -> None:
    # `backward` calls this function just before it starts. A wrapper of `backward` itself would be
    # on the stack for the whole pass.
    calls.after_call(torch.autograd, "_make_grads", _before_backward)


def has_just_gone_bad() -> bool:
    """True in the first steps after the loss has become NaN, when the weights deserve a look."""
    return _last_bad >= steps.upcoming() - 2 and 0 < _last_bad - _first_bad < 4


def _before_backward(_: object, outputs: Sequence[Any], gradients: Sequence[Any]) -> None:
    loss, step = outputs[0], steps.upcoming()
    if gradients[0] is not None or not readback.is_safe():
        return
    if (
        type(loss) is torch.Tensor and loss.is_cpu
    ):  # This is the quickest way, for the fastest loops.
        _take(step, loss.item())
    elif readback.can_read(loss):
        readback.read(loss, lambda value: _take(step, value))


def _take(step: int, loss: Any) -> None:
    global latest, _first_bad, _last_bad
    while isinstance(loss, list):
        loss = loss[0]
    latest = loss if math.isfinite(loss) else None
    if latest is not None:
        return
    # A GradScaler multiplies the loss until it overflows, so an infinite one is normal there.
    if math.isnan(loss) or not steps.is_scaled:
        if not _first_bad <= step <= _last_bad + 1:
            _first_bad = step
        _last_bad = step
        run = min(_last_bad - _first_bad + 1, _LONGEST_RUN)
        program.update(bad_loss={"first_step": _first_bad, "steps": run, "at": _line()})


_at: list[Any] = []


def _line() -> Any:
    """Returns the line of the first backward pass whose loss was not finite."""
    if not _at:
        _at.append(program.users_line())
    return _at[0]
