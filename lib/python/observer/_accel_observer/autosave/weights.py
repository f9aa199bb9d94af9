"""Looks at the weights and buffers of a training, to tell whether they are fit to be saved."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch

from . import random_states
from .patches import Patches

# A larger buffer is taken to be a constant, such as a table of embeddings.
_LARGEST_TRACKED_BUFFER = 1 << 20

# Copies of each optimizer's parameter groups.
Groups = list[list[dict[str, Any]]]


def groups_of(optimizers: list[torch.optim.Optimizer]) -> Groups:
    return [[dict(group) for group in each.param_groups] for each in optimizers]


def parameters_of(optimizers: list[torch.optim.Optimizer]) -> list[torch.Tensor]:
    return [p for each in optimizers for group in each.param_groups for p in group["params"]]


def sample(groups: Groups) -> list[float]:
    """Returns a few of the weights. On a GPU this waits for the device."""
    values: list[float] = []
    for of_optimizer in groups:
        for group in of_optimizer[:2]:
            for parameter in group["params"][:1] + group["params"][-1:]:
                local = local_part(parameter)
                if local.ndim > 0 and local.numel() > 0:
                    values += local[(0,) * (local.ndim - 1)][:4].tolist()
    return [each if isinstance(each, float) and not math.isnan(each) else 0.0 for each in values]


def local_part(parameter: torch.Tensor) -> torch.Tensor:
    """Returns this rank's shard of a parameter, which is empty if FSDP has freed it."""
    local: torch.Tensor = getattr(parameter, "_local_tensor", parameter).detach()
    return local if local.untyped_storage().nbytes() > 0 else local.new_empty(0)


@contextlib.contextmanager
def saving_groups(optimizers: list[torch.optim.Optimizer], groups: Groups) -> Iterator[None]:
    """Has the optimizers' `state_dict` describe `groups`, and not their present groups.

    The optimizers stay as they are, since the training's thread may still be changing them.
    """

    def state_dict(earlier: list[dict[str, Any]], method: Any) -> Any:
        state = method()
        pairs = zip(earlier, state["param_groups"], strict=False)
        return state | {"param_groups": [old | {"params": new["params"]} for old, new in pairs]}

    with Patches() as patches:
        for optimizer, earlier in zip(optimizers, groups, strict=True):
            patches.around(optimizer, "state_dict", functools.partial(state_dict, earlier))
        yield


def are_finite(optimizers: list[torch.optim.Optimizer], buffers: list[torch.Tensor]) -> bool:
    """True unless a weight or an optimizer's state is NaN or infinite, or a buffer is NaN.

    A buffer may rightly be infinite, as an attention mask is.
    """
    states = [value for each in optimizers for s in each.state.values() for value in s.values()]
    tensors: list[Any] = [*parameters_of(optimizers), *states]
    return all(
        (each.coalesce().values() if each.is_sparse else each).isfinite().all()
        for each in tensors
        if isinstance(each, torch.Tensor)
    ) and not any(each.isnan().any() for each in buffers)


class Buffers:
    """The buffers that a checkpoint holds. A forward pass changes some, as in BatchNorm."""

    def __init__(self, models: list[torch.nn.Module]) -> None:
        # Keep each buffer's module and name, because a module may assign a new tensor to it.
        self._slots = [
            (module, name)
            for model in models
            for module in model.modules()
            for name, buffer in module._buffers.items()
            if name not in module._non_persistent_buffers_set
            and type(buffer) is torch.Tensor
            and buffer.layout == torch.strided
            and 0 < buffer.nbytes <= _LARGEST_TRACKED_BUFFER
        ]

    def tensors(self) -> list[torch.Tensor]:
        found = (module._buffers.get(name) for module, name in self._slots)
        return [each for each in found if each is not None and each.is_cpu]

    def capture(self) -> bytes:
        return b"".join([random_states.to_bytes(each.contiguous()) for each in self.tensors()])

    def restore(self, data: bytes) -> bool:
        """Puts captured values back. Returns False if the buffers' sizes have changed since."""
        tensors, at = self.tensors(), 0
        if sum(each.nbytes for each in tensors) != len(data):
            return False
        for each in tensors:
            values = random_states.from_bytes(data[at : at + each.nbytes])
            each.data.copy_(values.view(each.dtype).view(each.shape))
            at += each.nbytes
        return True
