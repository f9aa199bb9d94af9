"""Keeps which layers are trained, which a script may change on the way, as in fine-tuning.

No checkpoint says which parameters are frozen. Nor can an optimizer load the state of parameter
groups that it has not been given yet.
"""

from __future__ import annotations

import json
from typing import Any

import torch

from .ledger import States
from .patches import Patches


class Freezing:
    def __init__(
        self, models: list[torch.nn.Module], optimizers: list[torch.optim.Optimizer]
    ) -> None:
        self._optimizers = optimizers
        self._parameters = [each for model in models for each in model.parameters()]
        self._modules = [each for model in models for each in model.modules()]
        norms = [each for each in self._modules if "track_running_stats" in vars(each)]
        # The objects that have a switch, by the name of its attribute.
        self._switches: dict[str, list[Any]] = {
            "requires_grad": self._parameters,
            "track_running_stats": norms,
            "training": self._modules,
        }
        self._states: States = {}
        self._group_counts: list[int] = []

    def capture(self, is_evaluating: bool = False) -> States:
        """An evaluation puts all modules in eval mode for a while, so that mode is not taken."""
        states = dict(self._states)
        for name, owners in self._switches.items():
            if not (is_evaluating and name == "training"):
                states[f"step.{name}"] = bytes([bool(getattr(each, name)) for each in owners])
        counts = [len(each.param_groups) for each in self._optimizers]
        if counts != self._group_counts:
            self._group_counts, states["step.groups"] = counts, self._encode_groups()
        self._states = states
        return states

    def restore(self, states: States) -> None:
        for name, owners in self._switches.items():
            saved = states.get(f"step.{name}", b"")
            if len(saved) == len(owners):
                for owner, value in zip(owners, map(bool, saved), strict=True):
                    if getattr(owner, name) != value:
                        setattr(owner, name, value)
        self.capture()

    def restore_groups(self, states: States, patches: Patches) -> None:
        """Gives the optimizers the groups that the script had added, before they are loaded.

        The code at an epoch's start runs again after a resume, so `patches` ignore a second
        addition of such a group.
        """
        restored = []
        saved = json.loads(states["step.groups"])
        for optimizer, groups in zip(self._optimizers, saved, strict=False):
            for indices in groups[len(optimizer.param_groups) :]:
                if None not in indices:
                    parameters = [self._parameters[index] for index in indices]
                    optimizer.param_groups.append({**optimizer.defaults, "params": parameters})
                    restored.append((id(optimizer.defaults), list(map(id, parameters))))

        def add_group(original: Any, optimizer: Any, group: dict[str, Any]) -> None:
            given = group["params"]
            group["params"] = given = [given] if torch.is_tensor(given) else list(given)
            added = [id(each[1] if isinstance(each, tuple) else each) for each in given]
            # An optimizer shares its defaults with the wrappers of accelerate and Lightning.
            if (id(optimizer.defaults), added) not in restored:
                original(optimizer, group)

        if restored:
            patches.wrap(torch.optim.Optimizer, "add_param_group", add_group)

    def _encode_groups(self) -> bytes:
        places = {id(each): index for index, each in enumerate(self._parameters)}
        groups = [
            [[places.get(id(each)) for each in group["params"]] for group in optimizer.param_groups]
            for optimizer in self._optimizers
        ]
        return json.dumps(groups).encode()
