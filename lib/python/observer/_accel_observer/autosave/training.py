"""Looks after one training, such as a call of Trainer.train, from its resume to its end.

A framework's adapter calls `mark` wherever the training could be resumed, and `poll` wherever all
ranks could save together. The rest is the same for all frameworks.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from .. import autosave, observer, try_or
from ..sensors import steps
from . import gpu, random_states, ranks, rescue, signals, weights
from .agreement import Agreement
from .checkpoints import AutosaveError, Checkpoints, warn
from .data_position import DataPosition
from .freezing import Freezing
from .gradient_order import GradientOrder
from .identity import Identity
from .ledger import States
from .mark import Framework, Mark
from .patches import Patches

# The share of the time that saves at an interval may take. Where a rescue is possible they only
# guard against losing all ranks at once, and get less.
_SHARE_WITHOUT_RESCUE = 0.015
_SHARE_WITH_RESCUE = 0.001
_SHORTEST_INTERVAL = 5.0


def can_look_after(name: str, world_size: int) -> bool:
    """True if accel can save a training that the framework `name` runs on `world_size` ranks."""
    if autosave.current is not None or not observer.current or "torch_xla" in sys.modules:
        return False
    launched = int(observer.launch_env.get("WORLD_SIZE", 1))
    if world_size == launched == ranks.world_size() and observer.current.role == "program":
        return True
    warn_not_saved(f"{name} runs it on {world_size} processes and the job has {launched}")
    return False


def warn_not_saved(why: str) -> None:
    if observer.launch_env.get("RANK", "0") == "0" and ranks.rank() == 0:
        warn(f"accel does not save or resume this training, because {why}")


def is_known_version(name: str, version: str, first: tuple[int, int], end: int) -> bool:
    """True for a version from `first` up to the major version `end`. Warns of any other."""
    numbers: tuple[int, ...] = try_or(lambda: tuple(map(int, version.split(".")[:2])), ())
    if first <= numbers < (end, 0):
        return True
    warn_of_version(name, version, f"it knows {first[0]}.{first[1]} to {end - 1}.x")
    return False


def warn_of_version(name: str, version: str, why: str) -> None:
    if observer.launch_env.get("RANK", "0") == "0":
        warn(f"accel does not save or resume trainings of {name} {version}: {why}")


def ask_about_job(directory: str) -> dict[str, Any]:
    """Tells the launcher that a training begins, and returns its reply to TrainingBegins."""
    assert observer.current is not None
    job = observer.current.request("training_begins", {"directory": directory}, 600)
    if not job:
        raise AutosaveError("accel's launcher does not answer; pass --autosave off to do without")
    return job


class Training:
    def __init__(
        self,
        framework: Framework,
        identity: Identity,
        job: dict[str, Any],
        script_saves: bool,
        is_readable: Callable[[Path], bool] = Path.exists,
        gpu_index: int = gpu.CURRENT,
    ) -> None:
        """Finds the checkpoint to resume from. `script_saves` is False if checkpoints are off."""
        gpu.index = gpu_index
        self._framework = framework
        self._world_size = ranks.world_size()
        identity = dataclasses.replace(
            identity,
            index=job["index"],
            index_in_directory=job["index_in_directory"],
            world_size=self._world_size,
        )
        self.checkpoints = Checkpoints(framework, identity, job)
        self.resumes = self.checkpoints.resumes
        self._learning_rate = identity.learning_rate
        self.data = DataPosition()
        self.resumed_states: States = {}
        if self.resumes:
            self.resumed_states = self.checkpoints.read_states(is_readable)
            parts = self.resumed_states.items()
            self.data.epoch_states = {k: v for k, v in parts if not k.startswith("step.")}
            self.data.before_fetch = self.resumed_states["step.fetch"]

        setting = observer.launch_env.get("ACCEL_AUTOSAVE", "auto")
        self._interval: float | None = try_or(lambda: float(setting), None)
        # All ranks must decide alike, and their launchers could have been given different flags.
        self._interval, self._has_restarts, self.saves = ranks.broadcast(
            (
                self._interval,
                job["has_restarts"],
                bool(script_saves or job["restart_can_follow"] or self._interval or self.resumes),
            )
        )
        self.patches = Patches()
        self.agreement = Agreement()
        self.has_started = False
        self.last: Mark | None = None
        self._signals = signals.StopSignals(
            lambda: observer.send_event("save_wanted", {"reason": "signal"})
        )
        self._gate = rescue.Gate()
        self._shared: rescue.SharedStates | None = None
        self._buffers = weights.Buffers([])
        self._freezing = Freezing([], [])
        self._orders: list[GradientOrder] = []
        self._polls = 0  # How many points have been passed since the last mark.
        self._job_id = job["job"]
        self._has_survived_signal = False
        self._has_asked = False
        self._is_in_backward = False
        self._last_chance: tuple[int, int] | None = None
        self._phase = "idle"
        self._handled: list[int] = []
        self._closing = threading.RLock()
        self._is_closed = False

    @property
    def rescues(self) -> bool:
        return self._shared is not None

    @property
    def can_rescue(self) -> bool:
        return self.rescues and not self._gate.is_updating

    def start(self, step: int, total: int | None, note: str = "", may_rescue: bool = True) -> None:
        """Call this once the framework has loaded the checkpoint, and before the first step."""
        self.has_started = True
        self._freezing = Freezing(self._framework.models(), self._framework.optimizers())
        steps.begin_reporting(step, total)
        self.patches.callback(steps.end_reporting)
        self.checkpoints.saved_step, self.checkpoints.saved_at = step, time.monotonic()
        if self.saves and rescue.is_possible(self._framework, self._world_size):
            self._keep_gradient_orders()
            if may_rescue:
                self._prepare_rescue(step)
        if self.resumes:
            # Rank 0 may move the checkpoint as soon as it goes on, and a slower rank's Trainer
            # would then skip the files that it does not find, such as the optimizer's.
            ranks.barrier()
            self.restore_states()
            old, new = self.resumes.identity.learning_rate, self._learning_rate
            kept = f"the learning rate stays that of the checkpoint, and {new} is not used"
            notes = [note, kept if old != new else ""]
            self.checkpoints.announce_resume("; ".join(filter(None, notes)))
        if self.saves:
            autosave.current = self
            self._signals.intercept()
            self._set_phase("training")

    def describe_early_stop(self, is_by_metric: bool) -> str | None:
        """Returns what a mark is to say about the script's decision to stop before the last step.

        A script that stops because of a signal has only been interrupted.
        """
        return "metric" if is_by_metric else None if self._has_survived_signal else "other"

    def repeats_early_stop(self, description: str | None) -> bool:
        """True if the resumed training is to stop where `describe_early_stop` has described.

        A script may stop for lack of time, so a later launch repeats only a stop by a metric.
        """
        is_same_launch = self.resumes is not None and self.resumes.job == self._job_id
        return description == "metric" or (description == "other" and is_same_launch)

    def restore_parameter_groups(self) -> None:
        """Call this before the optimizers are loaded."""
        freezing = Freezing(self._framework.models(), self._framework.optimizers())
        freezing.restore_groups(self.resumed_states, self.patches)

    def restore_states(self) -> None:
        self._freezing.restore(self.resumed_states)
        random_states.restore(self.resumed_states["step.random"])
        if buffers := self.resumed_states.get("step.buffers"):
            weights.Buffers(self._framework.models()).restore(buffers)

    def begin_update(self) -> None:
        """Says that the state is about to change, so that the last mark can no longer be saved."""
        self._gate.begin_update()

    def mark(
        self,
        step: int,
        progress: dict[str, Any],
        snapshot: object = None,
        evaluates: bool = False,
        own_states: Callable[[], States] = dict,
    ) -> Mark:
        """Notes that the training can be resumed from here, at the adapter's `progress`.

        `own_states` is called if the mark is saved, and adds to this rank's states.
        """
        self._gate.begin_update()
        steps.report(step)
        for order in self._orders:
            order.stop_recording()
        needs_sample = evaluates or self._shared is not None
        self._polls = 0
        mark = self.describe(step, progress, own_states)
        self.last = mark = dataclasses.replace(
            mark,
            serial=self.last.serial + 1 if self.last else 1,
            weights=weights.sample(mark.groups) if needs_sample else None,
            snapshot=snapshot,
        )
        self._gate.end_update()
        if self._shared:
            self._shared.publish(mark.serial, step, mark.states, mark.epoch_states)
        return mark

    def describe(
        self,
        step: int,
        progress: dict[str, Any],
        own_states: Callable[[], States],
        is_evaluating: bool = False,
    ) -> Mark:
        """Returns a mark for a save by the script, at a moment at which no rescue could follow."""
        freezing = self._freezing.capture(is_evaluating)
        states = self._states(), self.data.epoch_states, lambda: {**freezing, **own_states()}
        groups = weights.groups_of(self._framework.optimizers())
        return Mark(0, step, progress, *states, groups, None, None)

    def poll(self, is_evaluating: bool = False) -> None:
        """Saves the last mark if the ranks have agreed to, and ends the process on a stop."""
        mark = self.last
        if mark is None or self._phase == "idle":
            return
        self._polls += 1
        if not is_evaluating:
            self._signals.intercept()
            self._set_phase("training")
            self._ask_if_due(mark)
        elif self._shared and self._polls <= 2:
            # An evaluation draws a seed for its loader, which the next mark's states will show.
            self._shared.publish(None, mark.step, self._states(), mark.epoch_states)
        reasons = self.agreement.arrive((mark.serial, self._polls))
        if self._last_chance and mark.step > self._last_chance[0]:
            return self._end_after_last_chance(mark)
        if not reasons:
            return
        if is_evaluating and not all(ranks.all_gather(self._has_weights_of(mark))):
            return self.agreement.postpone(reasons)
        reason = next(each for each in ("stop", "signal", "interval") if each in reasons)
        self._save(mark, reason)
        if reason == "stop":
            self._signals.wait(when_ready=lambda: self._set_phase("saved"))
        # The framework's hooks may use collectives, so they run only if all ranks end here.
        survived = self._signals.deliver(self._before_dying if reason == "stop" else lambda: None)
        self._has_survived_signal |= survived is not None
        if reason == "stop" and survived:
            # The script's handler may only have set a flag. Give the script a step to act on that.
            self._last_chance = mark.step, survived
        self._set_phase("training")

    def script_saves(self, path: str, write: Callable[[], Mark | None]) -> None:
        """Runs a save that the script has asked for. See Checkpoints.script_saves."""
        with self._saving():
            self.checkpoints.script_saves(path, write)

    def finish(self, deletes_last: bool = False) -> None:
        """Call this after the last mark, and before the framework loads its best model.

        `deletes_last` says that the framework is about to delete the script's newest checkpoint.
        """
        self.poll()
        # A failure in the rest of the script must not cost the steps since the last checkpoint.
        if self.last and self._has_restarts and self._phase != "idle":
            self._save(self.last, "end")
        self.checkpoints.finish(deletes_last and self._has_restarts)
        self.close()

    def close(self, rescue: bool = False) -> None:
        """Stops looking after the training. Call this on the training's thread."""
        self._gate.abandon_update()
        self._release(rescue)
        self._signals.release()
        self.patches.close()

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        """Closes the training at the end of the block, with a rescue if the block has failed."""
        try:
            yield
        except Exception:
            self.close(rescue=True)
            raise
        finally:
            self.close()

    def leave_open_for_rescue(self) -> None:
        """Says that no point follows, although it is not yet known whether the training failed."""
        self._gate.abandon_update()
        is_save_due = self.agreement.close()
        if is_save_due or not self.can_rescue:
            self.close(rescue=is_save_due)

    # The observer's thread calls the next two methods.

    def save_after(self, round_id: str, point: list[int] | None, reason: str) -> None:
        if self.agreement.decide(round_id, point, reason):
            return
        if reason == "interval":
            self.checkpoints.saved_at, self._has_asked = time.monotonic(), False
        else:
            self.rescue_in_background()

    def rescue_in_background(self) -> None:
        """Rescues on a new thread, because the training's thread may be stuck in a collective."""
        threading.Thread(target=self._release, args=(True,), daemon=True).start()

    def _release(self, rescue: bool) -> None:
        with self._closing:
            if self._is_closed:
                return
            self.agreement.close()
            try:
                if rescue and self._shared:
                    self._rescue(self._shared)
            finally:
                self._is_closed = True
                if autosave.current is self:
                    autosave.current = None
                self._signals.release()
                self._set_phase("idle")

    def _keep_gradient_orders(self) -> None:
        for model in self._framework.models() if self._world_size > 2 else ():
            if rescue.is_plain_ddp(model, self._world_size):
                saved = self.resumed_states.get(f"step.order{len(self._orders)}", b"")
                # A rank that has died in its first step has recorded no order.
                saved = max(ranks.all_gather(saved), key=len)
                self._orders.append(GradientOrder(getattr(model, "_orig_mod", model), saved))
                self.patches.callback(self._orders[-1].close)

    def _prepare_rescue(self, first_step: int) -> None:
        self._buffers = weights.Buffers(self._framework.models())
        shared = rescue.SharedStates(self.checkpoints.name, ranks.rank(), self._world_size)
        self._shared = shared
        self.patches.set(steps, "before_update", self.begin_update)

        def backward(original: Any, *arguments: Any, **options: Any) -> Any:
            # Activation checkpointing calls backward again from inside, with older random states.
            if self._is_in_backward:
                return original(*arguments, **options)
            step = self.last.step if self.last else first_step
            shared.publish(None, step + 1, self._states(), self.data.epoch_states)
            self._is_in_backward = True
            try:
                return original(*arguments, **options)
            finally:
                self._is_in_backward = False

        if self._world_size > 1:
            self.patches.wrap(torch.autograd, "backward", steps.hidden_from_compiler(backward))

    def _rescue(self, shared: rescue.SharedStates) -> None:
        with self._saving(), self._gate.closed() as is_consistent:
            mark = self.last
            if mark is None or mark.step <= self.checkpoints.saved_step:
                return
            try:
                if not is_consistent or not self._has_weights_of(mark):
                    raise AutosaveError("its weights were being changed")
                if not self._buffers.restore(mark.states["step.buffers"]):
                    raise AutosaveError("the model's buffers have changed their size")
                if not weights.are_finite(self._framework.optimizers(), self._buffers.tensors()):
                    raise AutosaveError("the weights or the optimizer's state are not finite")
                with weights.saving_groups(self._framework.optimizers(), mark.groups):
                    self.checkpoints.rescue(mark, lambda: shared.of_all_ranks(mark))
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:
                warn(f"step {mark.step} was not rescued: {error}")

    def _states(self) -> States:
        return {
            "step.random": random_states.capture(),
            "step.fetch": self.data.before_fetch,
            "step.buffers": self._buffers.capture(),
            **{f"step.order{index}": each.encoded for index, each in enumerate(self._orders)},
        }

    def _has_weights_of(self, mark: Mark) -> bool:
        """False if the weights have been swapped since `mark`, as for an average in evaluation."""
        return mark.weights == weights.sample(mark.groups)

    def _ask_if_due(self, mark: Mark) -> None:
        is_wanted = self._interval or self._has_restarts
        if self._has_asked or not is_wanted or mark.step <= self.checkpoints.saved_step:
            return
        elapsed = time.monotonic() - self.checkpoints.saved_at
        if ranks.rank() == 0 and elapsed >= (self._interval or _SHORTEST_INTERVAL):
            self._has_asked = elapsed >= (self._interval or self._automatic_interval())
            if self._has_asked:
                observer.send_event("save_wanted", {"reason": "interval"})

    def _automatic_interval(self) -> float:
        if self.checkpoints.seconds_to_save is None:
            # Until a save has been timed, assume Adam's three values for each weight, and 200 MB/s.
            trained = weights.parameters_of(self._framework.optimizers())
            self.checkpoints.seconds_to_save = 0.2 + sum(12 * p.numel() for p in trained) / 200e6
        has_survivors = self._shared is not None and self._world_size > 1
        share = _SHARE_WITH_RESCUE if has_survivors else _SHARE_WITHOUT_RESCUE
        return self.checkpoints.seconds_to_save / share

    def _save(self, mark: Mark, reason: str) -> None:
        error = None
        if mark.step > self.checkpoints.saved_step:
            present = random_states.capture()
            with self._saving():
                error = self.checkpoints.save(mark, reason)
            random_states.restore(present)
        self._has_asked = False
        if not error:
            return
        self.checkpoints.saved_at = time.monotonic()
        if reason == "stop" and signal.SIGTERM not in self._handled:
            # The job must count as failed, and the rest of the script must still not run.
            print(f"accel could not save step {mark.step}: {error}", file=sys.stderr, flush=True)
            try_or(sys.stdout.flush, None)
            os._exit(1)
        if ranks.rank() == 0:
            warn(f"accel could not save step {mark.step}, and the training goes on: {error}")

    def _end_after_last_chance(self, mark: Mark) -> None:
        assert self._last_chance is not None
        number, self._last_chance = self._last_chance[1], None
        self._save(mark, "stop")
        if self._framework.is_stopping():
            # The script will end this training early, and a resume must not take it for finished.
            return self.close()
        self._before_dying()
        signals.die_of(number)

    def _before_dying(self) -> None:
        try_or(self._framework.before_dying, None)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        if self._phase == "idle":
            yield
            return
        self._set_phase("saving")
        try:
            yield
        finally:
            self._set_phase("training")

    def _set_phase(self, phase: str) -> None:
        if self._is_closed:
            phase = "idle"
        handled = self._signals.handled()
        if (phase, handled) != (self._phase, self._handled):
            self._phase, self._handled = phase, handled
            observer.send_event(
                "training_phase", {"phase": phase, "handled": handled, "steps": steps.describe()}
            )
