"""Makes the first step after a resume add up its gradients as any later step would.

DistributedDataParallel lays out its buckets anew after its first step, in the order in which the
gradients arrived. From three ranks on, the layout decides how sums are rounded. So a resumed
training replays that order once, with zeros, before its first step.
"""

from __future__ import annotations

import array
import functools
from typing import Any

import torch


class GradientOrder:
    def __init__(self, model: Any, saved: bytes) -> None:
        """Replays the `saved` order on the DDP `model`, or records the order of its next step."""
        self._parameters = [each for each in model.parameters() if each.requires_grad]
        self._order = dict.fromkeys(array.array("i", saved))
        self._hooks = []
        self.encoded = saved
        has_hooks = any(
            p._backward_hooks or p._post_accumulate_grad_hooks for p in self._parameters
        )
        if model.find_unused_parameters or model.static_graph or has_hooks:
            return  # DDP keeps its layout, or the script's hooks would see the replay.
        if not saved:
            self._hooks = [
                parameter.register_post_accumulate_grad_hook(functools.partial(self._note, index))
                for index, parameter in enumerate(self._parameters)
            ]
        elif sorted(self._order) == list(range(len(self._parameters))):
            self._replay(model)

    def stop_recording(self) -> None:
        if self._hooks and self._order:
            self.encoded = array.array("i", self._order).tobytes()
            self.close()

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def _note(self, index: int, _: torch.Tensor) -> None:
        self._order.setdefault(index)

    def _replay(self, model: Any) -> None:
        # Autograd runs the operation that was made last first.
        with torch.enable_grad():
            zeros = [self._parameters[index].sum() * 0 for index in reversed(self._order)]
        model.reducer.prepare_for_backward([])
        torch.autograd.backward(zeros)
        for parameter in self._parameters:
            parameter.grad = None
