"""Saves and resumes a hand-written loop. accel_launch.Checkpointer is its public face."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from .. import autosave, try_or
from ..autosave import identity, loop_state, ranks, training, weights
from ..autosave.data_position import rescale
from ..autosave.ledger import States
from ..autosave.mark import Mark


def begin(directory: str, objects: dict[str, Any]) -> Loop | None:
    """Returns the Loop for these objects, or None if accel cannot look after it."""
    if (earlier := autosave.current) and earlier.agreement.is_closed:
        earlier.close()  # The script has left its last loop with `break`.
    if not autosave.is_on() or not training.can_look_after("the script", ranks.world_size()):
        return None
    return Loop(os.path.abspath(directory), objects)


class Loop:
    """Marks the moment after each batch that has made a step."""

    def __init__(self, directory: str, objects: dict[str, Any]) -> None:
        self._directory = directory
        self._state = loop_state.LoopState(objects)
        rates = [each.param_groups[0]["lr"] for each in self.optimizers()]
        # The data is not known yet. The first weights tell trainings with different seeds apart.
        inputs = [rates, weights.sample(self.optimizers())]
        self.training = training.Training(
            self,
            identity.identify(directory, self.models(), next(iter(rates), None), None, inputs),
            script_saves=True,
        )
        self._data, self._resumes = self.training.data, self.training.resumes
        self._batch = 0
        self._batches_in_step = 0  # How many batches have been handed out since the last mark.
        self._accumulation = 1
        self._is_repeating = False
        self.step = self.first_epoch = 0
        if self._resumes:
            self._state.load(Path(self._resumes.path))
            self.step, self.first_epoch = self._resumes.step, self._resumes.progress["epoch"]

    def batches(self, loader: Iterable[Any], epoch: int, total: int | None) -> Iterator[Any]:
        """Yields what is left of the epoch. Call `end_step` after each batch that made a step."""
        self._data.epoch, self._batch = epoch, _samples_per_batch(loader)
        is_resuming = self._resumes is not None and not self.training.has_started
        if is_resuming:
            iterator = self._resume(loader, total)
            # Look ahead by the length if there is one. accelerate's loader must not be exhausted yet.
            if self._data.batches >= try_or(lambda: len(loader), sys.maxsize):  # type: ignore[arg-type]
                is_resuming = False
                yield from self._repeat_last_batch()
        else:
            if not self.training.has_started:
                self.training.start(self.step, total)
            self._data.begin_epoch([loader])
            iterator = iter(loader)
        while total is None or self.step < total:
            try:
                batch = self._data.fetch(iterator.__next__)
            except StopIteration:
                break
            # Save only once a further batch is certain, so that a resumed epoch is seldom empty.
            if self._batches_in_step == 0:
                self.training.poll()
            self._batches_in_step += 1
            is_resuming = False
            yield batch
        if is_resuming:
            yield from self._repeat_last_batch()

    def end_step(self) -> int:
        """Notes that the last batch has made a step, and returns the number of steps."""
        if self._is_repeating:
            return self.step
        self.step += 1
        self._accumulation = max(self._accumulation, self._batches_in_step)
        self._batches_in_step = 0
        progress = {
            "epoch": self._data.epoch,
            "batches": self._data.batches,
            "batch": self._batch,
            "accumulation": self._accumulation,
        }
        self.training.mark(self.step, progress, self._state.snapshot())
        return self.step

    def finish(self) -> None:
        self.training.finish()

    def leave(self) -> None:
        """Says that the script has left the loop, through `break` or through an exception."""
        self.training.leave_open_for_rescue()

    def _resume(self, loader: Iterable[Any], total: int | None) -> Iterator[Any]:
        assert self._resumes is not None
        progress, note = self._resumes.progress, ""
        self._data.batches = progress["batches"]
        if progress["batch"] != self._batch:
            # Keep the batches that accumulate into one step together.
            multiple = progress["accumulation"]
            self._data.batches = rescale(
                progress["batches"], progress["batch"], self._batch, multiple
            )
            old, new = progress["batch"] * multiple, self._batch * multiple
            note = f"the global batch changes from {old} to {new}"
        self.training.start(self.step, total, note)
        if self._data.batches > 0:
            return self._data.fast_forward([loader], loader.__iter__)
        self._data.begin_epoch([loader])
        return iter(loader)

    def _repeat_last_batch(self) -> Iterator[Any]:
        """Runs the loop's body once without effect, for an epoch that has no batch left.

        The code after the loop may use variables that the body sets, such as the loss.
        """
        assert self._resumes is not None

        def drop_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
            optimizer.zero_grad(set_to_none=True)

        self._is_repeating = True
        with contextlib.ExitStack() as hooks:
            for optimizer in self.optimizers():
                hooks.enter_context(optimizer.register_step_pre_hook(drop_gradients))
            yield self._data.last_skipped
        self._is_repeating = False
        for optimizer in self.optimizers():
            drop_gradients(optimizer)
        self._state.load(Path(self._resumes.path))
        self.training.restore_states()

    def checkpoint_path(self, step: int) -> Path:
        return Path(self._directory, f"step-{step}")

    def write(self, path: Path, mark: Mark, all_states: list[States] | None) -> None:
        self._state.save(path, mark.snapshot, alone=all_states is not None)

    def models(self) -> list[torch.nn.Module]:
        return list(self._state.models.values())

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return list(self._state.optimizers.values())

    def is_stopping(self) -> bool:
        return False

    def before_dying(self) -> None:
        pass


def _samples_per_batch(loader: Any) -> int:
    """Returns how many samples all ranks together read for each batch."""
    if isinstance(total := try_or(lambda: loader.total_batch_size, None), int):
        return total  # accelerate's loaders know it.
    size = getattr(getattr(loader, "batch_sampler", None) or loader, "batch_size", None)
    if isinstance(loader, range):  # The loop counts steps, and reads its data by itself.
        return 1
    shards = getattr(getattr(loader, "sampler", None), "num_replicas", ranks.world_size())
    return int((size or 1) * shards)
