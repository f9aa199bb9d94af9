"""Saves and resumes `train` of transformers' Trainer and of its subclasses, such as TRL's."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import inspect
import math
import os
import sys
import time
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ..autosave import identity, random_states, start_hooks, training
from ..autosave.data_position import rescale
from ..autosave.ledger import States
from ..autosave.mark import Mark
from ..autosave.patches import Patches

_NEEDED_METHODS = (
    "_get_output_dir",
    "_load_callback_state",
    "_load_optimizer_and_scheduler",
    "_load_rng_state",
    "_maybe_log_save_evaluate",
    "_report_to_hp_search",
    "_save_checkpoint",
    "_save_rng_state",
    "get_batch_samples",
    "set_initial_training_values",
    "store_flos",
)
_STATE_FILE = "trainer_state.json"


def train(original: Any, trainer: Any, *arguments: Any, **options: Any) -> Any:
    """Runs in place of Trainer.train, which is `original`."""
    try:
        call = inspect.signature(original).bind(trainer, *arguments, **options)
    except TypeError:
        return original(trainer, *arguments, **options)
    # The trials of a hyperparameter search differ from one start of the script to the next.
    if call.arguments.get("trial") is not None or not _is_supported(trainer):
        return original(trainer, *arguments, **options)
    adapter = _TrainerAdapter(trainer)
    with adapter.training.closing():
        own = call.arguments.get("resume_from_checkpoint")
        call.arguments["resume_from_checkpoint"] = adapter.choose_checkpoint(own)
        adapter.install()
        return original(*call.args, **call.kwargs)


def _is_supported(trainer: Any) -> bool:
    version = sys.modules["transformers"].__version__
    # Before 4.57, a resumed epoch loses its last step if that has fewer batches than the others.
    if not training.is_known_version("transformers", version, first=(4, 57), end=6):
        return False
    if missing := [name for name in _NEEDED_METHODS if not hasattr(trainer, name)]:
        training.warn_of_version("transformers", version, f"its Trainer has no {missing[0]}")
        return False
    if getattr(trainer.args, "sync_ref_model", False):
        training.warn_not_saved("no checkpoint holds the model that sync_ref_model updates")
        return False
    return training.can_look_after("Trainer", trainer.args.world_size)


class _TrainerAdapter:
    def __init__(self, trainer: Any) -> None:
        self._trainer, self._module = trainer, sys.modules["transformers.trainer"]
        args = trainer.args
        self._directory = os.path.abspath(args.output_dir)
        length = args.max_steps, args.num_train_epochs
        self.training = training.Training(
            self,
            identity.identify(
                self._directory,
                [trainer.model],
                args.learning_rate,
                args.seed,
                [(args.seed, length), trainer.train_dataset],
            ),
            training.ask_about_job(self._directory),
            script_saves=args.save_strategy != "no",
            is_readable=lambda path: (path / _STATE_FILE).exists(),
        )
        self._data = self.training.data
        self._resumes = self.training.resumes
        # What the checkpoint says is left to do, adjusted to the present number of ranks.
        self._progress = dict(self._resumes.progress) if self._resumes else {}
        self._note = ""
        self._steps_per_epoch = self._global_batch = self._epochs = self._total = 0
        self._epoch_steps = 0  # How many steps of the present epoch are done.
        self._epoch_has_ended = True
        self._must_fast_forward = False
        self._is_evaluating = False
        self._is_stopped_by_metric = self._progress.get("early_stop") == "metric"
        self._unlogged_loss: Any = 0.0
        self._step_at_load: int | None = None

    def choose_checkpoint(self, own: Any) -> Any:
        """Returns what to pass as `resume_from_checkpoint`, given what the script has passed."""
        if self._resumes:
            return self._resumes.path
        interrupted = self.training.checkpoints.interrupted
        if interrupted and own and (own is True or os.path.abspath(own) == interrupted):
            return self._module.get_last_checkpoint(self._directory)
        return own

    def install(self) -> None:
        patches, trainer, handler = (
            self.training.patches,
            self._trainer,
            self._trainer.callback_handler,
        )
        patches.around(trainer, "set_initial_training_values", self._plan)
        patches.around(handler, "on_train_begin", self._begin)
        if self._resumes:
            patches.after(trainer, "_load_callback_state", self._steer_to_position)
            patches.around(trainer, "_load_rng_state", lambda *_: None)
            patches.around(trainer, "_load_optimizer_and_scheduler", _load_on_plain_cpu)
            patches.before(
                trainer, "_load_optimizer_and_scheduler", self.training.restore_parameter_groups
            )

    def _follow_loop(self) -> None:
        patches, trainer = self.training.patches, self._trainer
        handler = trainer.callback_handler
        patches.around(handler, "on_epoch_begin", self._begin_epoch)
        patches.wrap(self._module, "skip_first_batches", self._skip_first_batches)
        patches.around(trainer, "get_batch_samples", self._fetch)
        patches.before(handler, "on_step_end", self._end_step)
        patches.before(handler, "on_epoch_end", self._end_epoch)
        patches.around(trainer, "_maybe_log_save_evaluate", self._log_evaluate_and_save)
        patches.after(handler, "on_prediction_step", self._poll_in_evaluation)
        # This is the first call after an evaluation. A scheduler may then react to the metrics.
        patches.before(trainer, "_report_to_hp_search", self.training.begin_update)
        patches.around(handler, "on_evaluate", self._note_early_stop)
        if self.training.saves:
            patches.around(trainer, "_save_checkpoint", self._save_for_script)

    # Resuming.

    def _plan(self, method: Any, *arguments: Any, **options: Any) -> Any:
        """Reads how long the epochs are, and keeps the number of epochs if that has changed."""
        epochs, per_epoch, *rest, total = method(*arguments, **options)
        trainer, progress = self._trainer, self._progress
        shards = max(trainer.args.world_size // _ranks_per_replica(trainer), 1)
        batch = trainer._train_batch_size * trainer.args.gradient_accumulation_steps * shards
        if self._resumes:
            old = self._resumes.progress
            done, was_last = old["epoch_steps"], old["epoch_steps"] >= old["steps_per_epoch"]
            if old["global_batch"] != batch:
                done = per_epoch if was_last else rescale(done, old["global_batch"], batch)
                self._note = f"the global batch changes from {old['global_batch']} to {batch}"
            elif trainer._train_batch_size != trainer.args.train_batch_size:
                self._note = f"the batch size stays {trainer._train_batch_size}, as it was saved"
            progress["epoch_steps"] = done
            # How far the step is from where the place in the data would put it.
            offset = self._resumes.step - old["epoch"] * per_epoch - done
            if old["steps_per_epoch"] != per_epoch or old["is_offset"]:
                progress["is_offset"] = epochs != sys.maxsize
            if progress["is_offset"] and trainer.args.max_steps < 0:
                total += offset
                self._note += f", so the training ends at step {total}" if self._note else ""
            elif progress["is_offset"]:
                epochs = -(-(total - offset) // per_epoch)
        self._steps_per_epoch, self._global_batch = per_epoch, batch
        self._epochs, self._total = epochs, total
        return epochs, per_epoch, *rest, total

    def _has_finished(self) -> bool:
        assert self._resumes is not None
        stops_early = self.training.repeats_early_stop(self._progress["early_stop"])
        return stops_early or self._resumes.step >= self._total

    def _steer_to_position(self) -> None:
        """Sets the step from which Trainer is about to derive its epoch and its place in the data.

        `_begin` puts the true step back.
        """
        state, progress = self._trainer.state, self._progress
        self._step_at_load = state.global_step
        epoch, steps = progress["epoch"], progress["epoch_steps"]
        if self._has_finished():
            epoch, steps = self._epochs, 0
        elif progress["epoch_has_ended"]:
            epoch, steps = epoch + 1, 0
        state.global_step = epoch * self._steps_per_epoch + steps

    def _begin(self, method: Any, args: Any, state: Any, *arguments: Any, **options: Any) -> Any:
        trainer, progress = self._trainer, self._progress
        if self._step_at_load is not None:
            state.global_step = trainer._globalstep_last_logged = self._step_at_load
            trainer._initial_global_step = self._step_at_load
            if self._has_finished():  # Let `train` return the loss that it would have returned.
                trainer._total_loss_scalar = (progress.get("mean_loss") or 0.0) * state.global_step
                trainer._initial_global_step = 0
            _restore_callbacks(trainer)
        with self._undoing("on_train_begin") if self._resumes else contextlib.nullcontext():
            trainer.control = method(args, state, *arguments, **options)
        if self.training.has_started or self._steps_per_epoch == 0:
            training.warn_not_saved(
                "auto_find_batch_size has begun it again"
                if self.training.has_started
                else "its Trainer has a loop of its own"
            )
            self.training.close()
            return trainer.control
        self._follow_loop()
        self.training.start(state.global_step, self._total, self._note)
        if self._resumes:
            self._data.epoch, self._epoch_steps = progress["epoch"], progress["epoch_steps"]
            self._data.batches = self._epoch_steps * args.gradient_accumulation_steps
            self._epoch_has_ended = progress["epoch_has_ended"]
            self._catch_up()
        else:
            epoch, steps = divmod(state.global_step, self._steps_per_epoch)
            self._data.epoch, self._epoch_steps = epoch, 0 if args.ignore_data_skip else steps
            self._epoch_has_ended = False
        return trainer.control

    def _undoing(self, hook: str) -> contextlib.AbstractContextManager[None]:
        is_own = start_hooks.has_own(self._trainer.callback_handler.callbacks, hook)
        return start_hooks.undone(self.optimizers(), [self._trainer.lr_scheduler], is_own)

    def _catch_up(self) -> None:
        """Does what was still due at the saved step: an evaluation, a save, the epoch's end."""
        trainer, progress = self._trainer, self._progress
        if trainer.args.eval_on_start:  # The first attempt has made that evaluation.
            self.training.patches.set(trainer.args, "eval_on_start", False)
            self.training.patches.before(
                trainer.callback_handler,
                "on_epoch_begin",
                lambda: setattr(trainer.args, "eval_on_start", True),
            )

        def log_evaluate_and_save() -> None:
            loss = torch.tensor(0.0, device=trainer.args.device)
            rest = None, self._data.epoch, None, time.time()
            trainer._maybe_log_save_evaluate(loss, None, trainer.model_wrapped, *rest)

        control = trainer.control
        control.should_evaluate, control.should_save = progress["evaluates"], progress["saves"]
        control.should_log, control.should_training_stop = False, self._has_finished()
        log_evaluate_and_save()
        is_last = self._epoch_steps >= self._steps_per_epoch or self._has_finished()
        if is_last and not self._epoch_has_ended:
            handler = trainer.callback_handler
            trainer.control = handler.on_epoch_end(trainer.args, trainer.state, trainer.control)
            log_evaluate_and_save()
        self._must_fast_forward = not self._epoch_has_ended and not trainer.args.ignore_data_skip
        if trainer.control.should_training_stop:  # The evaluation has ended the training.
            self.training.close()
            self.training.patches.around(trainer, "get_batch_samples", lambda *_: ([], None))

    def _skip_first_batches(self, original: Any, loader: Any, count: int = 0) -> Any:
        if not self._must_fast_forward or count == 0:
            return original(loader, count)
        self._must_fast_forward = False
        return _ResumedLoader(loader, functools.partial(self._data.fast_forward, [loader]))

    # Following the training.

    def _begin_epoch(self, method: Any, *arguments: Any, **options: Any) -> Any:
        if self._epoch_has_ended:
            self._data.epoch, self._epoch_steps = self._data.epoch + 1, 0
            self._epoch_has_ended = False
        if self._must_fast_forward and self._epoch_steps > 0:
            present = random_states.capture()
            self._data.before_resumed_epoch()
            with self._undoing("on_epoch_begin"):
                control = method(*arguments, **options)
            random_states.restore(present)
            return control
        self._must_fast_forward = False
        self._data.before_epoch()
        control = method(*arguments, **options)
        self._data.begin_epoch([None])
        return control

    def _fetch(self, method: Any, iterator: Iterator[Any], *arguments: Any, **options: Any) -> Any:
        return method(_Counted(iterator, self._data.fetch), *arguments, **options)

    def _end_step(self) -> None:
        self._epoch_steps += 1

    def _end_epoch(self) -> None:
        self._epoch_has_ended = True

    def _mark(self, evaluates: bool, saves: bool) -> Mark:
        state, control = self._trainer.state, self._trainer.control
        progress = {
            "epoch": self._data.epoch,
            "epoch_steps": self._epoch_steps,
            "epoch_has_ended": self._epoch_has_ended,
            "steps_per_epoch": self._steps_per_epoch,
            "global_batch": self._global_batch,
            "is_offset": self._progress.get("is_offset", False),
            "evaluates": evaluates,
            "saves": saves,
            "early_stop": None,
        }
        if control.should_training_stop:
            progress["early_stop"] = self.training.describe_early_stop(self._is_stopped_by_metric)
            steps = state.global_step - getattr(self._trainer, "_initial_global_step", 0)
            total = self._trainer._total_loss_scalar + self._unlogged_loss
            progress["mean_loss"] = total / steps if steps else self._progress.get("mean_loss")
        return self.training.mark(state.global_step, progress, state.epoch, evaluates)

    def _log_evaluate_and_save(self, method: Any, *arguments: Any, **options: Any) -> Any:
        """Trainer calls this method after each step, and once more after each epoch."""
        control = self._trainer.control
        evaluates, saves = bool(control.should_evaluate), bool(control.should_save)
        self._unlogged_loss = arguments[0] if arguments else 0.0
        self._mark(evaluates, saves)
        if evaluates or not saves:  # Otherwise the script's own save comes first.
            self.training.poll()
        self._is_evaluating = evaluates
        try:
            result = method(*arguments, **options)
        finally:
            self._is_evaluating = False
        if evaluates or saves:
            self._mark(evaluates=False, saves=False)
            self.training.poll()
        if self._epoch_has_ended and self.is_stopping():
            self._finish()
        return result

    def _finish(self) -> None:
        # With a limit of one, Trainer ends by deleting all checkpoints but the best.
        state, limit = self._trainer.state, self._trainer.args.save_total_limit
        best = state.best_model_checkpoint and Path(state.best_model_checkpoint).name
        is_best = best == self.checkpoint_path(self.training.checkpoints.saved_step).name
        self.training.finish(deletes_last=bool(limit == 1 and best and not is_best))

    def _note_early_stop(self, method: Any, *arguments: Any, **options: Any) -> Any:
        was_stopping = self.is_stopping()
        control = method(*arguments, **options)
        self._is_stopped_by_metric |= control.should_training_stop and not was_stopping
        return control

    def _poll_in_evaluation(self) -> None:
        if self._is_evaluating:
            self.training.poll(is_evaluating=True)

    # Saving.

    def _save_for_script(self, method: Any, *arguments: Any, **options: Any) -> None:
        """Delays the rotation of checkpoints until all ranks have finished the new one."""
        trainer = self._trainer
        rotations: list[Any] = []
        self._is_evaluating = False
        mark = self._mark(evaluates=False, saves=True)

        def write() -> Mark | None:
            with self._rotation_replaced_by(rotations.append):
                method(*arguments, **options)
            if trainer.args.save_only_model:
                return None
            return dataclasses.replace(mark, progress={**mark.progress, "saves": False})

        self.training.script_saves(str(self.checkpoint_path(mark.step)), write)
        for rotate in rotations:
            rotate()

    @contextlib.contextmanager
    def _rotation_replaced_by(self, defer: Any) -> Iterator[None]:
        def later(rotate: Any, *arguments: Any, **options: Any) -> None:
            defer(functools.partial(rotate, *arguments, **options))

        with Patches() as patches:
            if hasattr(self._trainer, "_rotate_checkpoints"):  # This is transformers 4.
                patches.around(self._trainer, "_rotate_checkpoints", later)
            else:
                patches.wrap(self._module, "rotate_checkpoints", later)
            yield

    def checkpoint_path(self, step: int) -> Path:
        return Path(self._directory, f"checkpoint-{step}")

    def write(self, path: Path, mark: Mark, all_states: list[States] | None) -> None:
        # Save through a copy of the Trainer, because in a rescue the training may still be running.
        trainer = self._trainer
        twin = object.__new__(type(trainer))
        twin.__dict__.update(vars(trainer))
        twin.state = copy.deepcopy(trainer.state)
        twin.state.global_step, twin.state.epoch = mark.step, mark.snapshot
        twin.args = args = copy.copy(trainer.args)
        # An extra checkpoint is always whole. It is not uploaded, rotated, or taken for the best.
        args.save_only_model = args.push_to_hub = False
        args.save_strategy, args.save_total_limit = type(args.save_strategy)("no"), None
        twin._get_output_dir = lambda *_, **__: str(path.parent)
        if all_states:
            as_first = {"process_index": 0, "local_process_index": 0}
            args.distributed_state = types.SimpleNamespace(
                **vars(args.distributed_state) | as_first
            )
            twin.store_flos = lambda: None
            twin._save_rng_state = lambda _: _write_random_states(path, all_states)
        twin._save_checkpoint(trainer.model_wrapped, None)
        if args.should_save:
            torch.save(trainer.args, path / "training_args.bin")

    def models(self) -> list[torch.nn.Module]:
        return [self._trainer.model_wrapped]

    def optimizers(self) -> list[torch.optim.Optimizer]:
        optimizer = self._trainer.optimizer
        return [getattr(optimizer, "optimizer", optimizer)]  # accelerate wraps the optimizer.

    def is_stopping(self) -> bool:
        return bool(self._trainer.control.should_training_stop)

    def before_dying(self) -> None:
        pass


class _Counted:
    def __init__(self, iterator: Iterator[Any], fetch: Any) -> None:
        self._next, self._fetch = iterator.__next__, fetch

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self._fetch(self._next)


class _ResumedLoader:
    """Stands for a loader during the epoch in which the training resumes."""

    def __init__(self, loader: Any, fast_forward: Any) -> None:
        self._loader, self._fast_forward = loader, fast_forward

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __iter__(self) -> Iterator[Any]:
        iterator: Iterator[Any] = self._fast_forward(self._loader.__iter__)
        return iterator


def _ranks_per_replica(trainer: Any) -> int:
    """Returns how many ranks share each batch, as under tensor or context parallelism."""
    sizes = [getattr(trainer, f"get_{kind}_size", lambda: 1)() for kind in ("tp", "cp", "sp")]
    return int(math.prod(sizes))


def _load_on_plain_cpu(method: Any, *arguments: Any, **options: Any) -> None:
    """On several CPU ranks, transformers 4 loads onto the device "cpu:0", which torch refuses."""

    def load(original: Any, *rest: Any, **named: Any) -> Any:
        if str(named.get("map_location")).startswith("cpu"):
            named["map_location"] = "cpu"
        return original(*rest, **named)

    with Patches() as patches:
        patches.wrap(torch, "load", load)
        method(*arguments, **options)


def _restore_callbacks(trainer: Any) -> None:
    """Gives callbacks such as early stopping their saved counters, which Trainer does not."""
    for callback in trainer.callback_handler.callbacks:
        saved = trainer.state.stateful_callbacks.get(type(callback).__name__)
        if isinstance(saved, dict):
            vars(callback).update(saved.get("attributes", {}))


def _write_random_states(path: Path, all_states: list[States]) -> None:
    """Writes the files from which Trainer restores the random states if accel does not."""
    for rank, states in enumerate(all_states):
        name = f"rng_state_{rank}.pth" if len(all_states) > 1 else "rng_state.pth"
        torch.save(random_states.decode(states["step.random"]), path / name)
