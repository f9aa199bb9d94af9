"""Saves and resumes `fit` of Lightning's Trainer.

Lightning's own restart begins the epoch's data again, and has no random states. So Lightning only
loads the checkpoint here, and this adapter then puts its loops back where they were.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import inspect
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ..autosave import identity, ranks, training
from ..autosave.checkpoints import warn
from ..autosave.data_position import batch_size_of, generator_states, rescale, restore_generators
from ..autosave.ledger import States
from ..autosave.mark import Mark
from ..autosave.patches import Patches

# The stages of an epoch at which the adapter makes marks, in order. After each batch, an epoch
# passes through the middle three again.
_BEFORE_EPOCH = "before_epoch"
_STEPPED = "stepped"  # A validation may be due.
_VALIDATED = "validated"  # Only Lightning's bookkeeping for the batch is left.
_SETTLED = "settled"
_AFTER_HOOKS = "after_hooks"  # on_train_epoch_end has run.


def fit(package: str, original: Any, trainer: Any, *arguments: Any, **options: Any) -> Any:
    """Runs in place of Trainer._fit_impl, which is `original`. `package` is Lightning's name."""
    version = sys.modules[package].__version__
    is_tuning = any(getattr(each, "_early_exit", False) for each in trainer.callbacks)
    if (
        trainer.fast_dev_run
        or is_tuning
        or not training.is_known_version("Lightning", version, first=(2, 5), end=3)
    ):
        return original(trainer, *arguments, **options)
    with Patches() as patches:
        # The ranks have connected by the time of this call, and can choose a checkpoint together.
        def restore(method: Any, path: Any = None, *rest: Any, **named: Any) -> Any:
            if trainer.state.fn != "fit" or not _is_supported(trainer):
                return method(path, *rest, **named)
            adapter = _FitAdapter(package, trainer)
            patches.enter_context(adapter.training.closing())
            return adapter.restore(method, path, *rest, **named)

        patches.around(trainer._checkpoint_connector, "_restore_modules_and_callbacks", restore)
        return original(trainer, *arguments, **options)


def _is_supported(trainer: Any) -> bool:
    if _local_path(trainer.default_root_dir) is None:
        if trainer.is_global_zero:
            warn("accel does not save or resume a training whose default_root_dir is a URL")
        return False
    return training.can_look_after("Lightning", trainer.world_size)


def _local_path(path: Any) -> str | None:
    return None if "://" in str(path) else os.path.abspath(os.path.expanduser(path))


class _FitAdapter:
    def __init__(self, package: str, trainer: Any) -> None:
        self._package, self._trainer = package, trainer
        self._fit_loop, self._epoch_loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
        self._directory = os.path.abspath(trainer.default_root_dir)
        model, source = trainer.lightning_module, self._fit_loop._data_source.instance
        settings = {k: v for k, v in model.hparams.items() if isinstance(v, (int, float))}
        seed = os.environ.get("PL_GLOBAL_SEED")
        length = trainer.max_steps, trainer.max_epochs
        self.training = training.Training(
            self,
            identity.identify(
                self._directory,
                [model],
                settings.get("lr", settings.get("learning_rate")),
                seed,
                [(seed, length), repr(settings), getattr(source, "dataset", source)],
            ),
            script_saves=bool(trainer.checkpoint_callbacks),
        )
        self._data, self._resumes = self.training.data, self.training.resumes
        self._stage = _BEFORE_EPOCH
        # False while the state is not one that can be resumed, as in the middle of a batch.
        self._is_between_batches = False
        self._is_validating = False
        self._is_in_resumed_epoch = False
        self._has_run_a_batch = True
        self._is_fast_forwarding = False

    def restore(self, method: Any, path: Any, *rest: Any, **named: Any) -> None:
        patches = self.training.patches
        patches.around(self._fit_loop, "run", self._run)
        if not self._resumes:
            method(path, *rest, **named)
            return
        connector = self._trainer._checkpoint_connector
        patches.before(connector, "restore_callbacks", self._keep_checkpoint_directories)
        # The job wrote this checkpoint itself, and its hyperparameters may be any objects.
        trusts = (
            {"weights_only": False}
            if "weights_only" in inspect.signature(method).parameters
            else {}
        )
        method(self._resumes.path, **trusts)

    def _keep_checkpoint_directories(self) -> None:
        """Keeps ModelCheckpoint in its directory, although the logger has begun a new version.

        It would otherwise forget its best checkpoints.
        """
        assert self._resumes is not None
        saved = self._trainer._checkpoint_connector._loaded_checkpoint.get("callbacks", {})
        for callback in self._trainer.checkpoint_callbacks:
            state = saved.get(callback.state_key, {})
            if state.get("dirpath"):
                callback.dirpath = state["dirpath"]
            own = [state.get("best_model_path"), state.get("last_model_path")]
            if (self._resumes.moved_from or self._resumes.path) in own:
                callback._last_global_step_saved = self._resumes.step  # Do not save it twice.

    def _run(self, method: Any) -> None:
        patches, trainer = self.training.patches, self._trainer
        fit_loop, epoch_loop = self._fit_loop, self._epoch_loop
        if self.training.saves:
            # Lightning's handler starts a collective on whichever ranks get the signal.
            own = trainer._signal_connector._original_handlers.get(signal.SIGTERM)
            if own is not None:
                trainer._signal_connector._register_signal(signal.SIGTERM, own)
            patches.around(trainer, "save_checkpoint", self._save_for_script)
        fetchers = importlib.import_module(self._package + ".loops.fetchers")
        patches.wrap(fetchers._DataFetcher, "__iter__", self._begin_data)
        patches.wrap(fetchers._DataFetcher, "__next__", self._fetch)
        patches.after(fit_loop, "on_run_start", self._start)
        patches.around(fit_loop, "on_advance_start", self._begin_epoch)
        patches.before(epoch_loop, "advance", self._begin_batch)
        patches.after(epoch_loop.batch_progress, "increment_processed", self._process_batch)
        patches.around(epoch_loop, "on_advance_end", self._end_batch)
        patches.around(epoch_loop.val_loop, "run", self._validate)
        patches.after(epoch_loop.val_loop, "_evaluation_step", self._poll_in_validation)
        patches.before(epoch_loop.val_loop, "on_run_end", self._end_validation)
        patches.after(fit_loop.epoch_progress, "increment_processed", self._end_epoch)
        patches.around(epoch_loop, "update_lr_schedulers", self._update_schedulers)
        patches.before(fit_loop, "on_run_end", self._finish)
        if self._resumes:
            # Even a training that has finished must call its hooks, such as on_train_end.
            patches.set_property(fit_loop, "skip", False)
            patches.around(fit_loop, "reset", self._restore_loops)
        method()

    # Resuming.

    def _restore_loops(self, reset: Any) -> None:
        assert self._resumes is not None
        progress, fit_loop = self._resumes.progress, self._fit_loop
        for name, tracker in self._trackers().items():
            tracker.load_state_dict(progress["trackers"][name])
        for epochs in (fit_loop.epoch_progress.total, fit_loop.epoch_progress.current):
            epochs.ready = epochs.started = epochs.processed = epochs.completed
        self._epoch_loop._batches_that_stepped = progress["batches_that_stepped"]
        self._epoch_loop.val_loop.batch_progress.reset_on_run()
        for loop in (fit_loop, self._epoch_loop, self._epoch_loop.val_loop):
            loop.restarting = False
            loop.on_iteration_done()
        reset()

    def _start(self) -> None:
        trainer, note = self._trainer, ""
        if self._resumes:
            note = self._return_to_position(self._resumes.progress)
        stateful = any(hasattr(each, "state_dict") for each in self._loaders())
        # A stateful loader has moved on by the time of a rescue, and would skip a batch.
        self.training.start(trainer.global_step, self._total_steps(), note, may_rescue=not stateful)

    def _total_steps(self) -> int | None:
        trainer = self._trainer
        per_epoch = -(-trainer.num_training_batches // trainer.accumulate_grad_batches)
        by_epochs = per_epoch * trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
        limits = [
            each for each in (by_epochs, trainer.max_steps) if isinstance(each, int) and each > 0
        ]
        return min(limits) if limits and len(trainer.optimizers) == 1 else None

    def _return_to_position(self, progress: dict[str, Any]) -> str:
        """Prepares the loops to go on at the saved stage. Returns a note for the user."""
        trainer, patches, fit_loop = self._trainer, self.training.patches, self._fit_loop
        metrics = {
            name: torch.tensor(value)
            for name, value in progress["metrics"].items()
            if value is not None
        }
        trainer._logger_connector._callback_metrics.update(metrics)
        trainer.should_stop = self.training.repeats_early_stop(progress["early_stop"])
        self._data.batches = progress["batches"]
        note = self._rescale(progress)
        if progress["stage"] == _BEFORE_EPOCH:
            restore_generators(self._loaders(), self.training.resumed_states)
            if progress["has_run"]:  # Only a fit's first epoch uses the iterator that exists now.
                patches.once(self._epoch_loop, "on_run_start", self._begin_new_data)
            return note

        # Enter the epoch anew, even if it is the last and has reached max_steps.
        self._has_run_a_batch, self._stage = False, progress["stage"]
        self._is_in_resumed_epoch = True
        entering = patches.enter_context(Patches())
        entering.set_property(fit_loop, "done", False)
        patches.once(self._epoch_loop, "reset", lambda _: entering.close())
        patches.once(self._epoch_loop, "on_run_start", self._resume_epoch)
        patches.once(fit_loop, "on_advance_end", self._end_resumed_epoch)
        return note

    def _rescale(self, progress: dict[str, Any]) -> str:
        trainer, batches = self._trainer, self._epoch_loop.batch_progress
        old, new = progress["batch"], self._batch()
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

    def _begin_new_data(self, method: Any, fetcher: Any) -> None:
        if self._trainer.current_epoch == 0:
            iter(fetcher)
        method(fetcher)

    def _resume_epoch(self, method: Any, fetcher: Any) -> None:
        """Runs in place of the epoch's start: skips the used batches, and does what was due."""
        loop, stage, loaders = self._epoch_loop, self._stage, self._loaders()
        fetcher._start_profiler, fetcher._stop_profiler = (
            loop._on_before_fetch,
            loop._on_after_fetch,
        )
        if any(hasattr(each, "state_dict") for each in loaders):
            # Lightning has given the loader its saved state.
            fetcher.fetched += loop.batch_progress.current.ready
        elif (done := loop.batch_progress.current.ready) > 0:
            self._data.batches, self._is_fast_forwarding = min(self._data.batches, done), True
            self._data.fast_forward(loaders, lambda: iter(fetcher))
            self._is_fast_forwarding = False
            # A loader without a length is read one batch ahead.
            fetcher.fetched = self._data.batches + len(getattr(fetcher, "batches", ()))
        else:
            iter(fetcher)
        self.training.restore_states()
        if stage in (_STEPPED, _VALIDATED):
            with Patches() as patches:
                if stage == _VALIDATED:
                    patches.around(loop, "_should_check_val_fx", lambda *_: False)
                self._is_between_batches = True
                loop.on_advance_end(fetcher)
        if stage == _AFTER_HOOKS:  # The script may have ended the epoch early.
            loop.batch_progress.is_last_batch = True

    def _end_resumed_epoch(self, method: Any) -> None:
        """Ends the epoch in which the training has resumed.

        If no batch was left in it, the script's hook may find its lists of outputs empty and raise.
        The hook's first run was cut short, and is not worth failing for on every restart.
        """
        assert self._resumes is not None
        self._is_in_resumed_epoch = False
        if self._has_run_a_batch:
            method()
            return
        has_run = self._resumes.progress["stage"] == _AFTER_HOOKS

        def call_hook(original: Any, trainer: Any, name: str, *rest: Any, **named: Any) -> Any:
            if name != "on_train_epoch_end":
                return original(trainer, name, *rest, **named)
            # A checkpoint callback that has not had its turn yet must still get it.
            if has_run and not named.get("monitoring_callbacks"):
                return None
            with _warning_of_errors(trainer):
                return original(trainer, name, *rest, **named)

        call = importlib.import_module(self._package + ".trainer.call")
        with Patches() as patches:
            patches.wrap(call, "_call_lightning_module_hook", call_hook)
            patches.wrap(call, "_call_callback_hooks", call_hook)
            method()
        self._has_run_a_batch = True

    # Following the training.

    def _loaders(self) -> list[Any]:
        loaders: list[Any] = self._fit_loop._combined_loader.flattened
        return loaders

    def _batch(self) -> int:
        """Returns how many samples all ranks together read for each batch."""
        sharding = getattr(self._trainer.strategy, "distributed_sampler_kwargs", None) or {}
        return batch_size_of(self._loaders()[0]) * int(sharding.get("num_replicas", 1))

    def _begin_data(self, original: Any, fetcher: Any) -> Any:
        is_resuming = self._resumes and not self.training.has_started
        if fetcher is self._fit_loop._data_fetcher and not (
            self._is_fast_forwarding or is_resuming
        ):
            self._data.begin_epoch(self._loaders())
        return original(fetcher)

    def _fetch(self, original: Any, fetcher: Any) -> Any:
        if fetcher is not self._fit_loop._data_fetcher or self._is_fast_forwarding:
            return original(fetcher)
        return self._data.fetch(lambda: original(fetcher))

    def _begin_epoch(self, method: Any) -> None:
        if self._is_in_resumed_epoch:
            # The hooks run again, since they may set up attributes. They must not change the rates.
            groups = [(g, dict(g)) for each in self.optimizers() for g in each.param_groups]
            self._data.before_resumed_epoch()
            method()
            for group, before in groups:
                group.update(before)
            return
        self._mark(_BEFORE_EPOCH)
        self.training.poll()
        self._is_between_batches = False
        self._data.before_epoch()
        method()

    def _begin_batch(self) -> None:
        self._has_run_a_batch, self._is_between_batches = True, False

    def _process_batch(self) -> None:
        self._stage, self._is_between_batches = _STEPPED, not self._fit_loop._should_accumulate()

    def _end_batch(self, method: Any, *arguments: Any) -> None:
        method(*arguments)
        if self._is_between_batches:
            self._mark(_SETTLED)
            self.training.poll()

    def _validate(self, method: Any) -> Any:
        if not self._is_between_batches:  # Gradients that have accumulated cannot be saved.
            return method()
        self._mark(_STEPPED, evaluates=True)
        self.training.poll()
        self._is_validating = True
        return method()

    def _poll_in_validation(self) -> None:
        if self._is_validating:
            self.training.poll(is_evaluating=True)

    def _end_validation(self) -> None:
        self._stage, self._is_validating = _VALIDATED, False

    def _end_epoch(self) -> None:
        self._stage, self._is_between_batches = _AFTER_HOOKS, True

    def _update_schedulers(
        self, method: Any, interval: str, update_plateau_schedulers: bool
    ) -> None:
        configs = self._trainer.lr_scheduler_configs
        if not update_plateau_schedulers or not any(
            each.reduce_on_plateau and each.interval == interval for each in configs
        ):
            method(interval, update_plateau_schedulers)
            return
        if self._is_between_batches:
            self.training.begin_update()
        # The metric that the scheduler monitors may come from the hook that has failed.
        with (
            contextlib.nullcontext() if self._has_run_a_batch else _warning_of_errors(self._trainer)
        ):
            method(interval, update_plateau_schedulers)

    def _finish(self) -> None:
        self._mark(_BEFORE_EPOCH)
        self.training.finish()

    def _trackers(self) -> dict[str, Any]:
        loop = self._epoch_loop
        return {
            "epochs": self._fit_loop.epoch_progress,
            "batches": loop.batch_progress,
            "schedulers": loop.scheduler_progress,
            "automatic": loop.automatic_optimization.optim_progress,
            "manual": loop.manual_optimization.optim_step_progress,
        }

    def _progress(self, stage: str) -> dict[str, Any]:
        trainer = self._trainer
        trackers = {name: _counts(each) for name, each in self._trackers().items()}
        for scope in ("total", "current"):  # A save in on_train_batch_end comes before this count.
            trackers["batches"][scope]["completed"] = trackers["batches"][scope]["processed"]
        return {
            "stage": stage,
            "trackers": trackers,
            "batches_that_stepped": self._epoch_loop._batches_that_stepped,
            "batches": self._data.batches,
            "batch": self._batch(),
            "early_stop": self._describe_early_stop() if trainer.should_stop else None,
            "has_run": self.training.last is not None or self._resumes is not None,
            # The values stay tensors until they are saved, so that no step waits for the GPU.
            "metrics": dict(trainer._logger_connector._callback_metrics),
        }

    def _describe_early_stop(self) -> str | None:
        callbacks = self._trainer.early_stopping_callbacks
        is_by_metric = any(
            each.stopped_epoch > 0 or each.wait_count >= max(each.patience, 1) for each in callbacks
        )
        return self.training.describe_early_stop(is_by_metric)

    def _mark(self, stage: str, evaluates: bool = False) -> Mark:
        trainer, self._stage = self._trainer, stage
        if stage == _BEFORE_EPOCH:
            self._data.epoch_states = {
                **self._data.epoch_states,
                **generator_states(self._loaders()),
            }
        # These callbacks react to a validation or to the epoch's end, which a resume does again.
        reacting = [*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks]
        if not evaluates and not self._epoch_loop._is_training_done:
            reacting = []
        snapshot = {each.state_key: copy.deepcopy(each.state_dict()) for each in reacting}
        return self.training.mark(trainer.global_step, self._progress(stage), snapshot, evaluates)

    # Saving.

    def _save_for_script(self, method: Any, filepath: Any, *rest: Any, **named: Any) -> None:
        trainer = self._trainer
        weights_only = rest[0] if rest else named.get("weights_only")
        writes_at_once = not hasattr(trainer.strategy.checkpoint_io, "checkpoint_io")
        # Rank 0 chooses the name, and may have chosen another than the other ranks.
        path = ranks.broadcast(_local_path(filepath))
        if path is None or not writes_at_once:
            method(filepath, *rest, **named)
            return

        def write() -> Mark | None:
            with Patches() as patches:
                if type(trainer.strategy.checkpoint_io).__name__ == "TorchCheckpointIO":
                    patches.around(
                        trainer.strategy.checkpoint_io, "save_checkpoint", _save_in_one_step
                    )
                method(filepath, *rest, **named)
            return mark

        mark = None
        if self._is_between_batches and not (self._is_validating or weights_only):
            mark = self.training.describe(trainer.global_step, self._progress(self._stage))
        self.training.script_saves(path, write)

    def checkpoint_path(self, step: int) -> Path:
        directory = getattr(self._trainer.checkpoint_callback, "dirpath", None)
        return Path(
            (directory and _local_path(directory)) or self._directory, f"accel-step={step}.ckpt"
        )

    def write(self, path: Path, mark: Mark, all_states: list[States] | None) -> None:
        trainer = self._trainer
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(False)
        checkpoint["callbacks"].update(
            {key: state for key, state in mark.snapshot.items() if state}
        )
        writer = trainer.strategy.checkpoint_io
        while hasattr(writer, "checkpoint_io"):  # Unwrap AsyncCheckpointIO.
            writer = writer.checkpoint_io
        if all_states:
            writer.save_checkpoint(checkpoint, str(path))
            return
        with Patches() as patches:
            patches.set_property(trainer.strategy, "checkpoint_io", writer)
            trainer.strategy.save_checkpoint(checkpoint, str(path))

    def models(self) -> list[torch.nn.Module]:
        return [self._trainer.strategy.model]

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return list(self._trainer.optimizers)

    def is_stopping(self) -> bool:
        return bool(self._trainer.should_stop)

    def before_dying(self) -> None:
        """Calls the on_exception hooks and finalizes the loggers."""
        stop = importlib.import_module(self._package + ".utilities.exceptions").SIGTERMException()
        importlib.import_module(self._package + ".trainer.call")._interrupt(self._trainer, stop)


def _counts(tracker: Any) -> dict[str, Any]:
    """Returns what a tracker's `state_dict` does, in a tenth of the time."""
    return {k: v if isinstance(v, int) else _counts(v) for k, v in vars(tracker).items()}


def _save_in_one_step(save: Any, checkpoint: Any, path: Any, *rest: Any, **named: Any) -> None:
    """Lightning copies its file over the old one, if the temporary directory is on another disk."""
    unfinished = Path(path).with_name(f".{Path(path).name}.part")
    try:
        save(checkpoint, str(unfinished), *rest, **named)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@contextlib.contextmanager
def _warning_of_errors(trainer: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, (OSError, torch.distributed.DistError)) or "gloo" in str(error):
            raise  # A full disk or a lost rank has nothing to do with the resume.
        if trainer.is_global_zero:
            warn(
                f"the training goes on without the rest of epoch {trainer.current_epoch}'s end, "
                f"which needs batches from before the resume: {type(error).__name__}: {error}"
            )
