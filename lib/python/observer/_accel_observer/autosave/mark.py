"""The interface between a Training and the adapter for its framework."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch

from .ledger import States
from .weights import Groups


@dataclasses.dataclass(frozen=True)
class Mark:
    """A moment between two updates, from which the training can be resumed.

    It holds what may change before the next update: everything but the weights and the optimizers'
    state. So the moment can still be saved during the next forward pass or an evaluation.
    """

    serial: int  # All ranks make the same marks, and count them alike.
    step: int
    progress: dict[str, Any]  # JSON that tells the adapter where to go on.
    states: States
    epoch_states: States
    # Returns the states that are not shared at each step. A rescuer gives its own to all ranks.
    unshared_states: Callable[[], States]
    groups: Groups  # A hook may set the learning rate for the next step, or add a group.
    weights: list[float] | None  # A sample of the weights, to notice if a callback swaps them.
    snapshot: Any  # Whatever else the adapter needs to write the checkpoint.

    def all_states(self) -> States:
        return {**self.epoch_states, **self.states, **self.unshared_states()}


class Framework(Protocol):
    def checkpoint_path(self, step: int) -> Path:
        """Returns where a checkpoint that accel makes should end up."""

    def write(self, path: Path, mark: Mark, all_states: list[States] | None) -> None:
        """Writes the framework's ordinary checkpoint of `mark` to `path`.

        All ranks call this together, and `all_states` is None. In a rescue one rank calls it alone,
        with the states of all ranks, and no collective may run.
        """

    def models(self) -> list[torch.nn.Module]:
        """Returns the models, each in its DistributedDataParallel wrapper if it has one."""

    def optimizers(self) -> list[torch.optim.Optimizer]: ...

    def is_stopping(self) -> bool:
        """True if the training is about to end by the script's own decision."""

    def before_dying(self) -> None:
        """Does what the framework would do if it had got the stop signal itself."""
