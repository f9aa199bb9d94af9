"""Selects the training's GPU for accel's own work.

torch exchanges objects and reads random states on the current GPU. Frameworks make each rank's GPU
the current one, but a hand-written loop may only move its model there, and leave GPU 0 current.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

CURRENT = -1  # torch.cuda.device does nothing for this index.

index = CURRENT


def of_models(models: Iterable[torch.nn.Module]) -> int:
    """Returns the models' first GPU, or CURRENT if they use the current GPU or none."""
    used = [each.get_device() for model in models for each in model.parameters() if each.is_cuda]
    return used[0] if used and torch.cuda.current_device() not in used else CURRENT


def selected() -> Any:
    """Returns a context in which the training's GPU is the current one."""
    return torch.cuda.device(index)
