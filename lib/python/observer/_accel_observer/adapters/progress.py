"""Reads the step, the last step and the loss from Trainer, Lightning and accelerate.

This works whether or not accel saves the training. Each function here gets the positional arguments
of a framework's method, just before that method runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from time import perf_counter
from types import ModuleType
from typing import Any

from .. import hooks
from ..sensors import readback, steps
from ..timing import wrapping

# The loss is read at most once in this many seconds.
_INTERVAL = 0.25

_read_at = 0.0
# Where Trainer's running sum of losses stood at the last read: its first step, last step and value.
_summed = (-1, 0, 0.0)
_has_trainer = False
# The losses of the present step's batches; None if they are not being read.
_losses: list[float] | None = None
_is_within_step = False


def watch() -> None:
    wrapping.hide_from_compiler(globals())
    _before("transformers.trainer", "Trainer._maybe_log_save_evaluate", _after_trainer_step)
    _before("accelerate.accelerator", "Accelerator.backward", _before_accelerate_backward)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        module = package + ".trainer.connectors.logger_connector.logger_connector"
        _before(module, "_LoggerConnector.update_train_step_metrics", _after_lightning_batch)
        module = package + ".strategies.strategy"
        _before(module, "Strategy.backward", _before_lightning_backward)


def _before(module: str, method: str, action: Callable[[Any], None]) -> None:
    def install(found: ModuleType) -> None:
        owner, name = method.split(".")
        wrapping.wrap(getattr(found, owner), name, action)

    hooks.after_import(module, install)


def lightning_total(trainer: Any) -> int | None:
    """Returns the step at which a Lightning Trainer will end, if that can be known."""
    per_epoch = -(-trainer.num_training_batches // trainer.accumulate_grad_batches)
    by_epochs = per_epoch * trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
    limits = [each for each in (by_epochs, trainer.max_steps) if isinstance(each, int) and each > 0]
    return min(limits) if limits and len(trainer.optimizers) == 1 else None


def _after_trainer_step(arguments: Any) -> None:
    global _has_trainer
    _has_trainer = True
    trainer, losses = arguments[:2]
    step = trainer.state.global_step
    steps.align(step, lambda: trainer.state.max_steps)
    first = trainer._globalstep_last_logged
    if step > first and (first, step) != _summed[:2] and _is_due():
        _read(losses, _mean_since_last_read, first, step)


def _mean_since_last_read(total: float, first: int, step: int) -> float:
    """Trainer adds up the steps' losses, and starts again whenever it logs."""
    global _summed
    before = _summed if _summed[0] == first and _summed[1] < step else (first, first, 0.0)
    _summed = first, step, total
    return (total - before[2]) / (step - before[1])


def _before_accelerate_backward(arguments: Any) -> None:
    if not _has_trainer:
        _add_batch(arguments[1], 1, is_last=arguments[0].sync_gradients)


def _after_lightning_batch(arguments: Any) -> None:
    trainer = arguments[0].trainer
    steps.align(trainer.global_step, lambda: lightning_total(trainer))


def _before_lightning_backward(arguments: Any) -> None:
    trainer = arguments[0].lightning_module.trainer
    # Lightning has divided the loss by the number of batches in a step.
    batches = trainer.accumulate_grad_batches
    _add_batch(arguments[1], batches, batches == 1 or not trainer.fit_loop._should_accumulate())


def _add_batch(loss: Any, factor: int, is_last: bool) -> None:
    """Reads the losses of all the batches that accumulate into a step, or of none of them."""
    global _losses, _is_within_step
    if not _is_within_step:
        _losses = [] if _is_due() else None
    _is_within_step = not is_last
    if _losses is not None:
        _read(loss, _mean_of_step, _losses, factor, is_last)


def _mean_of_step(value: float, losses: list[float], factor: int, is_last: bool) -> float | None:
    losses.append(value * factor)
    return sum(losses) / len(losses) if is_last else None


def _is_due() -> bool:
    return perf_counter() - _read_at > _INTERVAL


@steps.hidden_from_compiler
def _read(tensor: Any, convert: Callable[..., float | None], *details: object) -> None:
    """Sets the loss to what `convert(value, *details)` gives, once the value has left the GPU."""
    global _read_at
    _read_at = perf_counter()

    def take(value: float) -> None:
        if (loss := convert(value, *details)) is not None:
            steps.loss = loss if math.isfinite(loss) else None

    if readback.is_safe() and readback.can_read(tensor) and tensor.numel() == 1:
        readback.read(tensor.detach().reshape(()), take)
