"""Lets one rank write the last finished step alone, after another rank has died.

Under DistributedDataParallel every rank has the same weights and optimizer state. Only the random
states and the buffers differ, so each rank leaves those in the ranks' TCPStore at every step.
"""

from __future__ import annotations

import contextlib
import datetime
import marshal
import threading
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from .. import try_or
from . import weights
from .ledger import States
from .mark import Framework, Mark
from .patches import Patches

# A rank that has died may have been this many marks ahead of the rank that rescues.
_KEPT_MARKS = 4
_STORE_TIMEOUT = datetime.timedelta(seconds=3)
# A rescue first gives the training this many seconds, in case it can still finish a step whose
# gradients have arrived.
_TIME_TO_FINISH_STEP = 0.25
# How many seconds a rescue waits for an update that is under way.
_LONGEST_UPDATE = 10


def is_possible(framework: Framework, world_size: int) -> bool:
    """True if each rank has all of the training's state, on the CPU.

    On CUDA, an optimizer's kernels may be queued behind an all-reduce that never finishes. Rescue
    stays off there until that has been tested on real GPUs.
    """
    optimizers = framework.optimizers()
    parameters = weights.parameters_of(optimizers)
    if not all(type(each) is torch.nn.Parameter and each.is_cpu for each in parameters):
        return False
    if any(hasattr(each, "consolidate_state_dict") for each in optimizers) or not parameters:
        return False
    replicated = {
        id(parameter)
        for model in framework.models()
        if world_size == 1 or is_plain_ddp(model, world_size)
        for parameter in model.parameters()
    }
    return all(id(each) in replicated for each in parameters)


def is_plain_ddp(model: Any, world_size: int) -> bool:
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper.
    return (
        isinstance(model, DistributedDataParallel)
        and model.process_group.size() == world_size
        and not model.parameters_to_ignore
        # A hook such as PowerSGD or local SGD has state of its own, or lets the replicas differ.
        and not model._comm_hooks
    )


class Gate:
    """Keeps the training's thread from changing the state while another thread rescues it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._is_wanted = False
        self._is_abandoned = False
        self.is_updating = False  # True from the start of an update until the next mark.

    def begin_update(self) -> None:
        with self._changed:
            while self._is_wanted and not self.is_updating:
                self._changed.wait()
            self.is_updating = True

    def end_update(self) -> None:
        with self._changed:
            self.is_updating = False
            self._changed.notify_all()

    def abandon_update(self) -> None:
        """Says that the training's thread has left the training, and will make no further mark."""
        with self._changed:
            self._is_abandoned = True
            self._changed.notify_all()

    @contextlib.contextmanager
    def closed(self) -> Iterator[bool]:
        """Keeps updates from beginning. Yields False if one has begun and does not finish."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_abandoned, _TIME_TO_FINISH_STEP)
            self._is_wanted = True
            self._changed.wait_for(
                lambda: not self.is_updating or self._is_abandoned, _LONGEST_UPDATE
            )
            is_consistent = not self.is_updating
        try:
            yield is_consistent
        finally:
            with self._changed:
                self._is_wanted = False
                self._changed.notify_all()


class SharedStates:
    """Each rank's States at its last few marks, kept in the TCPStore so as to outlive the rank."""

    def __init__(self, name: str, rank: int, world_size: int) -> None:
        self._name, self._rank, self._world_size = name, rank, world_size
        self._store: Any = try_or(_connect, None) if world_size > 1 else None
        self._epoch_states: States | None = None
        self._epochs = 0
        # The step of the last mark, and the step before it. Lightning counts a step for each
        # optimizer, so the two may be more than one apart.
        self._step = self._earlier_step = -1

    def publish(self, serial: int | None, step: int, states: States, epoch_states: States) -> None:
        """Stores the states of a mark, or with no `serial` those that a mark is about to have.

        The latter are for a rank that dies after a step's last collective, and before its mark.
        """
        if self._store is None:
            return
        if serial is not None and step > self._step:
            self._earlier_step, self._step = self._step, step
        try:
            if epoch_states is not self._epoch_states:
                self._epoch_states, self._epochs = epoch_states, self._epochs + 1
                self._set(f"epoch{self._epochs % _KEPT_MARKS}", epoch_states)
            slot = "next" if serial is None else serial % _KEPT_MARKS
            self._set(slot, (serial, step, self._epochs, states))
        except RuntimeError:
            self._store = None  # The job is failing, and its next collective will say so.

    def of_all_ranks(self, mark: Mark) -> tuple[list[States], list[int]]:
        """Returns each rank's states at `mark`, and the ranks whose states are lost.

        Those ranks get this rank's states.
        """
        own = mark.all_states()
        found = [
            own if rank == self._rank else self._read(rank, mark)
            for rank in range(self._world_size)
        ]
        lost = [rank for rank, each in enumerate(found) if not each]
        return [{**own, **(each or {})} for each in found], lost

    def _read(self, rank: int, mark: Mark) -> States | None:
        try:
            for slot in (mark.serial % _KEPT_MARKS, "next"):
                serial, step, epochs, states = self._get(rank, slot) or (-1, -1, 0, {})
                leads_to_mark = serial is None and self._earlier_step < step <= mark.step
                if serial == mark.serial or leads_to_mark:
                    return {**self._get(rank, f"epoch{epochs % _KEPT_MARKS}"), **states}
        except (RuntimeError, ValueError, TypeError, EOFError):
            self._store = None  # The store's machine is lost, so do not wait for it again.
        return None

    def _set(self, slot: object, value: Any) -> None:
        self._store.set(f"accel/{self._name}/{self._rank}/{slot}", marshal.dumps(value))

    def _get(self, rank: int, slot: object) -> Any:
        key = f"accel/{self._name}/{rank}/{slot}"
        store = self._store
        return marshal.loads(store.get(key)) if store and store.check([key]) else None


def _connect() -> Any:
    """Returns a second connection to the default group's TCPStore, with a short timeout."""
    store = dist.distributed_c10d._get_default_store()
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return dist.TCPStore(store.host, store.port, timeout=_STORE_TIMEOUT)  # type: ignore[attr-defined]


@contextlib.contextmanager
def as_rank_zero() -> Iterator[None]:
    """Makes this thread look like rank 0, since `save_pretrained` writes nothing on other ranks."""
    thread = threading.get_ident()

    def get_rank(original: Any, *arguments: Any, **options: Any) -> Any:
        return 0 if threading.get_ident() == thread else original(*arguments, **options)

    with Patches() as patches:
        patches.wrap(dist, "get_rank", get_rank)
        yield
