"""Saves and resumes `fit` of Lightning's Trainer."""

from __future__ import annotations

import contextlib
import copy
import importlib
import os
import signal
import sys
from pathlib import Path
from typing import Any

import torch

from .. import try_or
from ..autosave import identity, ranks, training
from ..autosave.data_position import generator_states
from ..autosave.ledger import States
from ..autosave.mark import Mark
from ..autosave.patches import Patches
from .lightning_loaders import LoaderOrigins
from .lightning_metrics import EpochSums
from .lightning_resume import Resumer, Stage, global_batch_of, loaders_of, trackers_of
from .progress import lightning_total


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
        job: dict[str, Any] = {}

        # The ranks have connected after this call.
        def connect() -> None:
            if trainer.state.fn == "fit" and not job and _is_supported(package, trainer):
                job.update(training.ask_about_job(os.path.abspath(trainer.default_root_dir)))
                if job["expected_checkpoint"] or job["earlier_jobs"] or job["requeues"]:
                    _let_cli_overwrite_config(package, trainer, patches)

        # The model is complete by the time of this call.
        def restore(method: Any, path: Any = None, *rest: Any, **named: Any) -> Any:
            if trainer.state.fn != "fit" or not job:
                return method(path, *rest, **named)
            adapter = _FitAdapter(package, trainer, job)
            patches.enter_context(adapter.training.closing())
            return adapter.restore(method, path, *rest, **named)

        patches.after(trainer.strategy, "setup_environment", connect)
        patches.around(trainer._checkpoint_connector, "_restore_modules_and_callbacks", restore)
        return original(trainer, *arguments, **options)


def _let_cli_overwrite_config(package: str, trainer: Any, patches: Patches) -> None:
    """LightningCLI would refuse to start on finding the config.yaml of the job's first attempt."""
    if cli := sys.modules.get(package + ".cli"):
        for callback in trainer.callbacks:
            if isinstance(callback, cli.SaveConfigCallback):
                patches.set(callback, "overwrite", True)


def _is_supported(package: str, trainer: Any) -> bool:
    if _local_path(trainer.default_root_dir) is None:
        training.warn_not_saved("its default_root_dir is a URL")
        return False
    pruning = importlib.import_module(package + ".callbacks").ModelPruning
    if any(isinstance(each, pruning) for each in trainer.callbacks):
        training.warn_not_saved("Lightning cannot restore the masks of ModelPruning")
        return False
    return training.can_look_after("Lightning", trainer.world_size)


def _local_path(path: Any) -> str | None:
    return None if "://" in str(path) else os.path.abspath(os.path.expanduser(path))


class _FitAdapter:
    def __init__(self, package: str, trainer: Any, job: dict[str, Any]) -> None:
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
            job,
            script_saves=bool(trainer.checkpoint_callbacks),
        )
        self._data, entry = self.training.data, self.training.resumes
        self._origins, self._sums = LoaderOrigins(trainer, self.training), EpochSums(trainer)
        self._resumer = entry and Resumer(
            package, trainer, self.training, self._sums, self._stand_at
        )
        self._stage = Stage.BEFORE_EPOCH
        # False while the state is not one that can be resumed, as in the middle of a batch.
        self._is_between_batches = False
        self._is_validating = False
        self._step_before_batch = 0

    def restore(self, method: Any, path: Any, *rest: Any, **named: Any) -> None:
        patches, signals = self.training.patches, self._trainer._signal_connector
        patches.around(self._fit_loop, "run", self._run)
        if self.training.saves:
            patches.around(signals, "register_signal_handlers", _register_all_but_sigterm)
        self._resumer.load(method, path) if self._resumer else method(path, *rest, **named)

    def _run(self, method: Any) -> None:
        patches, trainer = self.training.patches, self._trainer
        fit_loop, epoch_loop = self._fit_loop, self._epoch_loop
        if self.training.saves:
            patches.around(trainer, "save_checkpoint", self._save_for_script)
        fetchers = importlib.import_module(self._package + ".loops.fetchers")
        patches.wrap(fetchers._DataFetcher, "__iter__", self._begin_data)
        patches.wrap(fetchers._DataFetcher, "__next__", self._fetch)
        patches.around(fit_loop, "on_advance_start", self._begin_epoch)
        patches.before(epoch_loop, "advance", self._begin_batch)
        patches.after(epoch_loop.batch_progress, "increment_processed", self._process_batch)
        patches.around(epoch_loop, "on_advance_end", self._end_batch)
        patches.around(epoch_loop.val_loop, "run", self._validate)
        patches.after(epoch_loop.val_loop, "_evaluation_step", self._poll_in_validation)
        patches.before(epoch_loop.val_loop, "on_run_end", self._end_validation)
        patches.after(
            fit_loop.epoch_progress,
            "increment_processed",
            lambda: self._stand_at(Stage.AFTER_HOOKS),
        )
        patches.around(epoch_loop, "update_lr_schedulers", self._update_schedulers)
        patches.before(fit_loop, "on_run_end", self._finish)
        if self._resumer:
            self._resumer.install()
            self._origins.make_again()
        patches.after(fit_loop, "on_run_start", self._start)
        method()

    def _start(self) -> None:
        trainer = self._trainer
        note = self._resumer.return_to_position() if self._resumer else ""
        stateful = any(hasattr(each, "state_dict") for each in loaders_of(self._trainer))
        # A stateful loader has moved on by the time of a rescue, and would skip a batch.
        total = lightning_total(trainer)
        self.training.start(trainer.global_step, total, note, may_rescue=not stateful)

    # Following the training.

    def _is_followed(self, fetcher: Any) -> bool:
        resumer = self._resumer
        is_resuming = resumer and (resumer.is_fast_forwarding or not self.training.has_started)
        return fetcher is self._fit_loop._data_fetcher and not is_resuming

    def _stand_at(self, stage: str) -> None:
        self._stage, self._is_between_batches = stage, True

    def _begin_data(self, original: Any, fetcher: Any) -> Any:
        if self._is_followed(fetcher):
            self._data.begin_epoch(loaders_of(self._trainer))
        return original(fetcher)

    def _fetch(self, original: Any, fetcher: Any) -> Any:
        if not self._is_followed(fetcher):
            return original(fetcher)
        return self._data.fetch(lambda: original(fetcher))

    def _begin_epoch(self, method: Any) -> None:
        if self._resumer and self._resumer.is_in_resumed_epoch:
            return self._resumer.begin_epoch_again(method)
        self._mark(Stage.BEFORE_EPOCH)
        self.training.poll()
        self._is_between_batches = False
        self._data.before_epoch()
        method()

    def _begin_batch(self) -> None:
        self._step_before_batch, self._is_between_batches = self._trainer.global_step, False
        if self._resumer:
            self._resumer.is_epoch_empty = False

    def _process_batch(self) -> None:
        # After a batch without a step, gradients are accumulating, and no checkpoint holds those.
        if self._trainer.global_step > self._step_before_batch:
            self._stand_at(Stage.STEPPED)

    def _end_batch(self, method: Any, *arguments: Any) -> None:
        method(*arguments)
        if self._is_between_batches:
            self._mark(Stage.SETTLED)
            self.training.poll()

    def _validate(self, method: Any) -> Any:
        if not self._is_between_batches:  # Gradients that have accumulated cannot be saved.
            return method()
        self._mark(Stage.STEPPED, evaluates=True)
        self.training.poll()
        self._is_validating = True
        return method()

    def _poll_in_validation(self) -> None:
        if self._is_validating:
            self.training.poll(is_evaluating=True)

    def _end_validation(self) -> None:
        self._stage, self._is_validating = Stage.VALIDATED, False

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
        with self._resumer.tolerating_errors() if self._resumer else contextlib.nullcontext():
            method(interval, update_plateau_schedulers)

    def _finish(self) -> None:
        self._mark(Stage.BEFORE_EPOCH)
        self.training.finish()

    def _progress(self, stage: str) -> dict[str, Any]:
        trainer = self._trainer
        trackers = {name: _counts(each) for name, each in trackers_of(trainer).items()}
        for scope in ("total", "current"):  # A save in on_train_batch_end comes before this count.
            trackers["batches"][scope]["completed"] = trackers["batches"][scope]["processed"]
        return {
            "stage": stage,
            "trackers": trackers,
            "batches_that_stepped": self._epoch_loop._batches_that_stepped,
            "batches": self._data.batches,
            "batch": global_batch_of(trainer),
            "early_stop": self._describe_early_stop() if trainer.should_stop else None,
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
        if stage == Stage.BEFORE_EPOCH:
            self._data.epoch_states = {
                **self._data.epoch_states,
                **generator_states(loaders_of(self._trainer)),
            }
        # A resume repeats the hooks of a validation and of an epoch's ends, so a checkpoint of this
        # mark must not hold what they are about to change.
        hooks_follow = (
            evaluates or stage == Stage.BEFORE_EPOCH or self._epoch_loop._is_training_done
        )
        snapshot = self._copy_hook_states() if hooks_follow else {}
        progress, sums = self._progress(stage), self._sums.capture()
        return self.training.mark(trainer.global_step, progress, snapshot, evaluates, sums)

    def _copy_hook_states(self) -> dict[str, Any]:
        """Returns the states that hooks may change before the mark is saved, by checkpoint key."""
        trainer = self._trainer
        # Only a rescue can come after the others' hooks, and their states may hold a whole model.
        callbacks = [*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks]
        callbacks = trainer.callbacks if self.training.rescues else callbacks
        schedulers = [each.scheduler for each in trainer.lr_scheduler_configs]

        def copy_state(owner: Any) -> Any:
            state = owner.state_dict()
            return try_or(lambda: copy.deepcopy(state), state)

        return {
            "callbacks": {each.state_key: copy_state(each) for each in callbacks},
            "lr_schedulers": [copy_state(each) for each in schedulers],
        }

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
            progress, sums = self._progress(self._stage), self._sums.capture()
            mark = self.training.describe(trainer.global_step, progress, sums, trainer.validating)
        self.training.script_saves(path, write)

    def checkpoint_path(self, step: int) -> Path:
        directory = getattr(self._trainer.checkpoint_callback, "dirpath", None)
        return Path(
            (directory and _local_path(directory)) or self._directory, f"accel-step={step}.ckpt"
        )

    def write(self, path: Path, mark: Mark, all_states: list[States] | None) -> None:
        trainer = self._trainer
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(False)
        if mark.snapshot:
            states = checkpoint["callbacks"] | mark.snapshot["callbacks"]
            checkpoint["callbacks"] = {key: state for key, state in states.items() if state}
            checkpoint["lr_schedulers"] = mark.snapshot["lr_schedulers"]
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


def _register_all_but_sigterm(register: Any) -> None:
    """Lightning's handler for SIGTERM starts a collective on whichever ranks get the signal."""

    def set_handler(original: Any, number: int, handler: Any) -> Any:
        return None if number == signal.SIGTERM else original(number, handler)

    with Patches() as patches:
        patches.wrap(signal, "signal", set_handler)
        register()


def _counts(tracker: Any) -> dict[str, Any]:
    """Returns what a tracker's `state_dict` does, without the cost of its deep copies."""
    return {k: v if isinstance(v, int) else _counts(v) for k, v in vars(tracker).items()}


def _save_in_one_step(save: Any, checkpoint: Any, path: Any, *rest: Any, **named: Any) -> None:
    """Lightning copies its file over the old one, if the temporary directory is on another disk."""
    unfinished = Path(path).with_name(f".{Path(path).name}.part")
    try:
        save(checkpoint, str(unfinished), *rest, **named)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
