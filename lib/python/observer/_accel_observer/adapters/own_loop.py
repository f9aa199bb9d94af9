"""Saves and resumes a hand-written loop. accel_launch.Checkpointer is its public face."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from .. import autosave, try_or
from ..autosave import gpu, identity, loop_state, ranks, training, weights
from ..autosave.data_position import batch_size_of, rescale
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
        inputs = [rates, weights.sample(weights.groups_of(self.optimizers()))]
        self.training = training.Training(
            self,
            identity.identify(directory, self.models(), next(iter(rates), None), None, inputs),
            training.ask_about_job(directory),
            script_saves=True,
            gpu_index=gpu.of_models(self.models()),
        )
        self._data, self._resumes = self.training.data, self.training.resumes
        self._batch = 0
        self._batches_in_step = 0  # How many batches have been handed out since the last mark.
        self._accumulation = self._resumes.progress["accumulation"] if self._resumes else 0
        self._steps_in_epoch = 0
        self.is_repeating = False
        self.step = self.first_epoch = 0
        if self._resumes:
            self.training.restore_parameter_groups()
            self._state.load(Path(self._resumes.path))
            self._loaded = self._state.weight_versions()
            self.step, self.first_epoch = self._resumes.step, self._resumes.progress["epoch"]

    def before_epoch(self) -> None:
        self._data.before_resumed_epoch() if self._is_resuming() else self._data.before_epoch()

    def batches(
        self, loader: Iterable[Any], epoch: int, total: int | None
    ) -> Iterator[tuple[int, Any]]:
        """Yields what is left of the epoch, with each batch's index.

        Call `end_step` after each batch that has made a step.
        """
        self._data.epoch, self._batch = epoch, _samples_per_batch(loader)
        is_empty = self._is_resuming()  # True while a resumed epoch has had no batch.
        if is_empty:
            iterator = self._resume(loader, total)
            # accelerate's loader must not be exhausted yet when the last batch is repeated.
            if self._data.batches >= try_or(lambda: len(loader), sys.maxsize):  # type: ignore[arg-type]
                is_empty = False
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
            # Save only within an epoch, so that the code between two epochs need not run again. If
            # epochs have a single step, there is no other choice.
            is_within_epoch = self._data.batches > 1 or self._steps_in_epoch == 1
            if self._data.batches == 1:
                self._steps_in_epoch = 0
            if self._batches_in_step == 0 and is_within_epoch:
                self.training.poll()
            self._batches_in_step += 1
            is_empty = False
            yield self._data.batches - 1, batch
        if is_empty:
            yield from self._repeat_last_batch()

    def end_step(self, is_leaving: bool) -> int:
        """Notes that the last batch has made a step, and returns the number of steps.

        With `is_leaving`, the script has left the epoch's loop, maybe in the middle of its body.
        """
        if self.is_repeating:
            return self.step
        self.step += 1
        if is_leaving:
            return self.step
        self._steps_in_epoch += 1
        self._accumulation = self._accumulation or self._batches_in_step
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

    def _is_resuming(self) -> bool:
        return self._resumes is not None and not self.training.has_started

    def _resume(self, loader: Iterable[Any], total: int | None) -> Iterator[Any]:
        assert self._resumes is not None
        # The code at the epoch's start has run a second time. Undo what it has done to the objects.
        if any(ranks.all_gather(self._state.weight_versions() != self._loaded)):
            self._state.load(Path(self._resumes.path))
        self._state.restore_snapshot()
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

    def _repeat_last_batch(self) -> Iterator[tuple[int, Any]]:
        """Runs the loop's body once without effect, for an epoch that has no batch left.

        The code after the loop may use variables that the body sets, such as the loss.
        """
        assert self._resumes is not None

        def drop_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
            optimizer.zero_grad(set_to_none=True)

        self.is_repeating = True
        hooks = [each.register_step_pre_hook(drop_gradients) for each in self.optimizers()]
        try:
            yield self._data.batches - 1, self._data.last_skipped
        finally:
            self.is_repeating = False
            for hook in hooks:
                hook.remove()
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
    if isinstance(loader, range):  # The loop counts steps, and reads its data by itself.
        return 1
    shards = getattr(getattr(loader, "sampler", None), "num_replicas", ranks.world_size())
    return batch_size_of(loader) * int(shards)
