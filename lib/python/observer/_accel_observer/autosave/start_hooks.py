"""Runs the hooks at the start of a training or an epoch again, after a resume.

They must run, because they may set attributes that the steps need. But the checkpoint already holds
what they did to the weights and the learning rates, so that must not happen twice.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from . import weights

_FRAMEWORKS = ("lightning", "pytorch_lightning", "transformers", "trl")


def has_own(owners: Iterable[object], *names: str) -> bool:
    """True if one of the `owners` has a hook of these names that is not its framework's."""
    hooks = [getattr(owner, name) for owner in owners for name in names]
    modules = [str(getattr(hook, "__module__", "")) for hook in hooks]
    return any(each.partition(".")[0] not in _FRAMEWORKS for each in modules)


@contextlib.contextmanager
def undone(
    optimizers: list[torch.optim.Optimizer], schedulers: list[Any], with_weights: bool
) -> Iterator[None]:
    """Undoes what the block does to the optimizers' settings and to the schedulers.

    `with_weights` includes the weights that are trained, which takes a copy in the host's memory.
    """
    groups = [(group, dict(group)) for each in optimizers for group in each.param_groups]
    states = [(each, each.state_dict()) for each in schedulers]
    parameters = weights.parameters_of(optimizers) if with_weights else []
    copies = [(each, weights.local_part(each).to("cpu", copy=True)) for each in parameters]
    yield
    for scheduler, state in states:
        scheduler.load_state_dict(state)
    for group, settings in groups:
        group.update(settings)
    for parameter, values in copies:
        if (present := weights.local_part(parameter)).shape == values.shape:
            present.copy_(values)
