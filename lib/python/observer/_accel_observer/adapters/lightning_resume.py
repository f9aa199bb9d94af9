"""Puts the loops of Lightning's Trainer back where they were when lightning_fit.py made a mark.

Lightning's own restart begins the epoch's data again, and has no random states. So Lightning only
loads the checkpoint here, and then runs its loops as if it were not restarting.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..autosave import start_hooks
from ..autosave.checkpoints import warn
from ..autosave.data_position import batch_size_of, rescale, restore_generators
from ..autosave.patches import Patches
from ..autosave.training import Training
from .lightning_metrics import EpochSums


class Stage:
    """Where in an epoch a mark lies. After each step, the epoch passes through the middle three."""

    BEFORE_EPOCH = "before_epoch"
    STEPPED = "stepped"  # A validation may be due.
    VALIDATED = "validated"  # Only Lightning's bookkeeping for the batch is left.
    SETTLED = "settled"
    AFTER_HOOKS = "after_hooks"  # on_train_epoch_end has run.


def loaders_of(trainer: Any) -> list[Any]:
    loaders: list[Any] = trainer.fit_loop._combined_loader.flattened
    return loaders


def global_batch_of(trainer: Any) -> int:
    """Returns how many samples all ranks together read for each batch."""
    sharding = getattr(trainer.strategy, "distributed_sampler_kwargs", None) or {}
    return batch_size_of(loaders_of(trainer)[0]) * int(sharding.get("num_replicas", 1))


def trackers_of(trainer: Any) -> dict[str, Any]:
    """Returns the objects in which Lightning counts epochs, batches and steps."""
    loop = trainer.fit_loop.epoch_loop
    return {
        "epochs": trainer.fit_loop.epoch_progress,
        "batches": loop.batch_progress,
        "schedulers": loop.scheduler_progress,
        "automatic": loop.automatic_optimization.optim_progress,
        "manual": loop.manual_optimization.optim_step_progress,
    }


class Resumer:
    def __init__(
        self,
        package: str,
        trainer: Any,
        training: Training,
        sums: EpochSums,
        stand_at: Callable[[str], None],
    ) -> None:
        """`stand_at` is told the stage from which the loops go on, if work is due there."""
        self._package, self._trainer, self._training = package, trainer, training
        assert training.resumes is not None
        self._entry, self._data = training.resumes, training.data
        self._sums, self._stand_at = sums, stand_at
        self._callback_states: dict[str, Any] = {}  # These are kept until the last repeated hook.
        self._fit_loop, self._epoch_loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
        self.is_fast_forwarding = False
        self.is_in_resumed_epoch = False
        self.is_epoch_empty = False  # True until that epoch has had a batch, or has ended.

    def load(self, restore: Any, own_path: Any) -> None:
        """Calls Lightning's method `restore` with the job's checkpoint, in place of `own_path`."""
        connector = self._trainer._checkpoint_connector
        patches = self._training.patches
        patches.before(connector, "restore_callbacks", self._keep_checkpoint_directories)
        patches.before(connector, "restore_callbacks", self._keep_callback_states)
        patches.before(connector, "restore_optimizers", self._training.restore_parameter_groups)
        fit_start = patches.enter_context(contextlib.ExitStack())
        patches.after(
            self._trainer.strategy,
            "setup",
            lambda: fit_start.enter_context(self._undoing("on_fit_start")),
        )
        patches.before(connector, "restore_training_state", fit_start.close)

        # Lightning spares the checkpoint that it has resumed from, so each restart would leave one.
        def should_remove(method: Any, *arguments: Any) -> Any:
            with Patches() as inner:
                inner.set(connector, "_ckpt_path", own_path)
                return method(*arguments)

        for callback in self._trainer.checkpoint_callbacks:
            if hasattr(callback, "_should_remove_checkpoint"):
                patches.around(callback, "_should_remove_checkpoint", should_remove)
        # The job wrote this checkpoint itself, and its hyperparameters may be any objects.
        can_trust = "weights_only" in inspect.signature(restore).parameters
        restore(self._entry.path, **{"weights_only": False} if can_trust else {})

    def install(self) -> None:
        # Even a training that has finished must call its hooks, such as on_train_end.
        self._training.patches.set_property(self._fit_loop, "skip", False)
        self._training.patches.around(self._fit_loop, "reset", self._restore_loops)
        self._training.patches.around(self._fit_loop, "on_run_start", self._begin_training_again)

    @contextlib.contextmanager
    def tolerating_errors(self) -> Iterator[None]:
        """Turns an error into a warning, at the end of a resumed epoch that had no batch left.

        The script's hook may then find its lists of outputs empty, and would fail on every restart.
        """
        try:
            yield
        except Exception as error:
            # A full disk or a lost rank has nothing to do with the resume.
            is_unrelated = isinstance(error, (OSError, torch.distributed.DistError))
            if not self.is_epoch_empty or is_unrelated or "gloo" in str(error):
                raise
            if self._trainer.is_global_zero:
                epoch = self._trainer.current_epoch
                warn(
                    f"the training goes on without the rest of epoch {epoch}'s "
                    f"end, which needs batches from before the resume: {error!r}"
                )

    def _keep_checkpoint_directories(self) -> None:
        """Keeps ModelCheckpoint in its directory, although the logger has begun a new version.

        It would otherwise forget its best checkpoints.
        """
        saved = self._trainer._checkpoint_connector._loaded_checkpoint.get("callbacks", {})
        for callback in self._trainer.checkpoint_callbacks:
            state = saved.get(callback.state_key, {})
            if state.get("dirpath"):
                callback.dirpath = state["dirpath"]
            own = [state.get("best_model_path"), state.get("last_model_path")]
            if (self._entry.moved_from or self._entry.path) in own:
                callback._last_global_step_saved = self._entry.step  # Do not save it twice.

    def _keep_callback_states(self) -> None:
        saved = self._trainer._checkpoint_connector._loaded_checkpoint.get("callbacks", {})
        self._callback_states = copy.deepcopy(saved)

    @contextlib.contextmanager
    def _undoing(self, hook: str) -> Iterator[None]:
        """Undoes what the hooks of this name do in the block to the checkpoint's state."""
        trainer = self._trainer
        schedulers = [each.scheduler for each in trainer.lr_scheduler_configs]
        is_own = start_hooks.has_own([trainer.lightning_module, *trainer.callbacks], hook)
        with start_hooks.undone(trainer.optimizers, schedulers, is_own):
            yield
        plain_hook = getattr(sys.modules[self._package].Callback, hook)
        for callback in trainer.callbacks:
            state = self._callback_states.get(callback.state_key)
            if state and getattr(type(callback), hook) is not plain_hook:
                callback.load_state_dict(copy.deepcopy(state))

    def _begin_training_again(self, method: Any) -> None:
        with self._undoing("on_train_start"):
            method()
        if self._entry.progress["stage"] == Stage.BEFORE_EPOCH:
            self._callback_states = {}

    def _restore_loops(self, reset: Any) -> None:
        progress, fit_loop = self._entry.progress, self._fit_loop
        for name, tracker in trackers_of(self._trainer).items():
            tracker.load_state_dict(progress["trackers"][name])
        for epochs in (fit_loop.epoch_progress.total, fit_loop.epoch_progress.current):
            epochs.ready = epochs.started = epochs.processed = epochs.completed
        self._epoch_loop._batches_that_stepped = progress["batches_that_stepped"]
        self._epoch_loop.val_loop.batch_progress.reset_on_run()
        for loop in (fit_loop, self._epoch_loop, self._epoch_loop.val_loop):
            loop.restarting = False
            loop.on_iteration_done()
        reset()

    def return_to_position(self) -> str:
        """Prepares the loops to go on at the saved stage. Returns a note for the user."""
        trainer, patches, fit_loop = self._trainer, self._training.patches, self._fit_loop
        progress = self._entry.progress
        metrics = {
            name: torch.tensor(value)
            for name, value in progress["metrics"].items()
            if value is not None
        }
        trainer._logger_connector._callback_metrics.update(metrics)
        trainer.should_stop = self._training.repeats_early_stop(progress["early_stop"])
        self._data.batches = progress["batches"]
        note = self._rescale(progress)
        if progress["stage"] == Stage.BEFORE_EPOCH:
            restore_generators(loaders_of(self._trainer), self._training.resumed_states)
            return note

        # Enter the epoch anew, even if it is the last and has reached max_steps.
        self.is_in_resumed_epoch = self.is_epoch_empty = True
        entering = patches.enter_context(Patches())
        entering.set_property(fit_loop, "done", False)
        patches.once(self._epoch_loop, "reset", lambda _: entering.close())
        patches.once(self._epoch_loop, "on_run_start", self._resume_epoch)
        patches.once(fit_loop, "on_advance_end", self._end_resumed_epoch)
        patches.once(fit_loop, "on_advance_end", self._sums.end_epoch)
        return note

    def _rescale(self, progress: dict[str, Any]) -> str:
        trainer, batches = self._trainer, self._epoch_loop.batch_progress
        old, new = progress["batch"], global_batch_of(trainer)
        if old == new:
            return ""
        accumulation, length = trainer.accumulate_grad_batches, trainer.num_training_batches
        done = rescale(batches.current.completed, old, new, accumulation)
        if batches.is_last_batch and length != float("inf"):
            done = length
        current = batches.current
        current.ready = current.started = current.processed = current.completed = min(done, length)
        self._data.batches = current.completed
        return f"the global batch changes from {old * accumulation} to {new * accumulation}"

    def begin_epoch_again(self, method: Any) -> None:
        self._data.before_resumed_epoch()
        with self._undoing("on_train_epoch_start"):
            method()
        self._callback_states = {}

    def _resume_epoch(self, method: Any, fetcher: Any) -> None:
        """Runs in place of the epoch's start: skips the used batches, and does what was due."""
        loop, stage, loaders = (
            self._epoch_loop,
            self._entry.progress["stage"],
            loaders_of(self._trainer),
        )
        fetcher._start_profiler = loop._on_before_fetch
        fetcher._stop_profiler = loop._on_after_fetch
        if any(hasattr(each, "state_dict") for each in loaders):
            # Lightning has given the loader its saved state.
            fetcher.fetched += loop.batch_progress.current.ready
        elif (done := loop.batch_progress.current.ready) > 0:
            self._data.batches, self.is_fast_forwarding = min(self._data.batches, done), True
            self._data.fast_forward(loaders, lambda: iter(fetcher))
            self.is_fast_forwarding = False
            # A loader without a length is read one batch ahead.
            fetcher.fetched = done + len(getattr(fetcher, "batches", ()))
        else:
            iter(fetcher)
        self._training.restore_states()
        self._sums.restore(self._training.resumed_states, self._training.patches)
        if stage in (Stage.STEPPED, Stage.VALIDATED):
            with Patches() as patches:
                if stage == Stage.VALIDATED:
                    patches.around(loop, "_should_check_val_fx", lambda *_: False)
                self._stand_at(stage)
                loop.on_advance_end(fetcher)
        if stage == Stage.AFTER_HOOKS:  # The script may have ended the epoch early.
            loop.batch_progress.is_last_batch = True

    def _end_resumed_epoch(self, method: Any) -> None:
        """Ends the epoch in which the training has resumed."""
        self.is_in_resumed_epoch = False
        if not self.is_epoch_empty:
            method()
            return
        has_run = self._entry.progress["stage"] == Stage.AFTER_HOOKS

        def call_hook(original: Any, trainer: Any, name: str, *rest: Any, **named: Any) -> Any:
            if name != "on_train_epoch_end":
                return original(trainer, name, *rest, **named)
            # A checkpoint callback that has not had its turn yet must still get it.
            if has_run and not named.get("monitoring_callbacks"):
                return None
            with self.tolerating_errors():
                return original(trainer, name, *rest, **named)

        call = importlib.import_module(self._package + ".trainer.call")
        with Patches() as patches:
            patches.wrap(call, "_call_lightning_module_hook", call_hook)
            patches.wrap(call, "_call_callback_hooks", call_hook)
            method()
        self.is_epoch_empty = False
