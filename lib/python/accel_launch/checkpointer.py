"""Lets accel save and resume a hand-written training loop."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Stateful(Protocol):
    """A model, an optimizer, a scheduler, a GradScaler, or anything else with these two methods."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class Checkpointer:
    """Saves a training loop when its job stops or fails, and resumes it when the job goes on.

        checkpointer = Checkpointer("checkpoints", model=model, optimizer=optimizer)
        for epoch in checkpointer.epochs(10):
            for index, batch in checkpointer.enumerate(loader):
                ...

    Make it on every rank, once the model is wrapped and on its device. Name each object that the
    loop changes. A plain dict can hold values of your own, such as the best loss so far. If the job
    is being resumed, the objects have their saved state as soon as the Checkpointer is made.

    Without `accel launch`, or with `--autosave off`, the loops simply run and nothing is saved.
    """

    def __init__(
        self, directory: str | os.PathLike[str], /, **objects: Stateful | dict[str, Any]
    ) -> None:
        import torch

        for name, each in objects.items():
            _check(name, each)
        self._optimizers = [
            getattr(each, "optimizer", each)  # accelerate wraps the optimizer.
            for each in objects.values()
            if isinstance(each, torch.optim.Optimizer)
        ]
        if not self._optimizers:
            raise TypeError("Checkpointer needs the optimizer: pass optimizer=optimizer")
        if not any(isinstance(each, torch.nn.Module) for each in objects.values()):
            raise TypeError("Checkpointer needs the model: pass model=model")
        self._has_other_objects = not all(
            isinstance(each, torch.nn.Module | torch.optim.Optimizer | dict)
            for each in objects.values()
        )
        self._has_loader = any(
            isinstance(each, torch.utils.data.DataLoader) for each in objects.values()
        )
        self._loop: Any = None
        # accel loads its observer into each rank, and the observer does the saving.
        if "_accel_observer" in sys.modules:
            adapter = importlib.import_module("_accel_observer.adapters.own_loop")
            self._loop = adapter.begin(os.fspath(directory), objects)
        self._step: int = self._loop.step if self._loop else 0
        self._epoch: int | None = None
        self._max_steps: int | None = None
        self._has_begun = self._may_read_batches = False

    @property
    def step(self) -> int:
        """How many batches have ended with an optimizer step, including those before a resume."""
        return self._step - bool(self._loop and self._loop.is_repeating)

    def epochs(self, count: int | None = None, *, max_steps: int | None = None) -> Iterator[int]:
        """Yields the numbers of the epochs that are left, beginning with the one that was saved.

        The training ends after `count` epochs or `max_steps` steps, whichever comes first.
        """
        self._begin()
        self._max_steps = max_steps
        first = self._loop.first_epoch if self._loop else 0
        with self._until_finished():
            for self._epoch in itertools.count(first) if count is None else range(first, count):
                if self._loop:
                    self._loop.before_epoch()
                self._may_read_batches = True
                yield self._epoch
                if self._may_read_batches:
                    raise RuntimeError("each epoch must loop over checkpointer.enumerate(loader)")
                if self._has_reached_max_steps():
                    break

    def enumerate(self, loader: Iterable[T]) -> Iterator[tuple[int, T]]:
        """Like the built-in `enumerate`, but leaves out the batches from before a resume.

        Use it once in each epoch of `epochs`, or once alone if the training has no epochs.
        """
        if self._epoch is None:
            self._begin()
            self._may_read_batches = True
        if not self._may_read_batches:
            raise RuntimeError(
                "checkpointer.enumerate can be used only once in each epoch; loop over a "
                "validation loader directly"
            )
        self._may_read_batches = False
        with self._until_finished() if self._epoch is None else contextlib.nullcontext():
            yield from self._count_steps(loader)

    def steps(self, count: int) -> Iterator[int]:
        """Like `range(count)`, for a loop that draws each batch at random or by its step."""
        indices = (index for index, _ in self.enumerate(range(count)))
        if not self._has_loader:
            yield from _refusing_loaders(itertools.islice(indices, 2))
        yield from indices

    def _begin(self) -> None:
        if self._has_begun:
            raise RuntimeError(
                "this Checkpointer has already run its loop. For several epochs, write 'for epoch "
                "in checkpointer.epochs(count)'; for another training, make another Checkpointer"
            )
        self._has_begun = True
        # A scheduler leaves this mark on its optimizer.
        is_scheduled = any(hasattr(each.step, "_wrapped_by_lr_sched") for each in self._optimizers)
        if is_scheduled and not self._has_other_objects:
            raise TypeError(
                "the optimizer has a scheduler, which would start over after a resume; pass it to "
                "the Checkpointer too, as in scheduler=scheduler"
            )

    def _has_reached_max_steps(self) -> bool:
        return self._max_steps is not None and self._step >= self._max_steps

    def _count_steps(self, loader: Iterable[T]) -> Iterator[tuple[int, T]]:
        stepped: list[object] = []
        loop = self._loop

        def count(is_leaving: bool) -> None:
            if stepped:
                stepped.clear()
                self._step = loop.end_step(is_leaving) if loop else self._step + 1

        with contextlib.ExitStack() as cleanup:
            for optimizer in self._optimizers:
                hook = optimizer.register_step_post_hook(lambda *_: stepped.append(None))
                cleanup.callback(hook.remove)
            cleanup.callback(count, is_leaving=True)
            batches = loop and loop.batches(loader, self._epoch or 0, self._max_steps)
            for item in batches or enumerate(loader):
                yield item
                count(is_leaving=False)
                if not loop and self._has_reached_max_steps():
                    return

    @contextlib.contextmanager
    def _until_finished(self) -> Iterator[None]:
        try:
            yield
        except BaseException:  # `break` and an exception in the loop both arrive as GeneratorExit.
            if self._loop:
                self._loop.leave()
            raise
        if self._loop:
            self._loop.finish()


def _refusing_loaders(steps: Iterator[int]) -> Iterator[int]:
    """Yields `steps`, and raises if two of them read from one pass over a DataLoader."""
    from unittest import mock

    from torch.utils.data.dataloader import _BaseDataLoaderIter

    first_steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    read = _BaseDataLoaderIter.__next__

    def check_and_read(iterator: Any) -> Any:
        batch = read(iterator)
        if iterator._num_yielded == 1:  # Persistent workers use one iterator for all their passes.
            first_steps[iterator] = step
        if first_steps.setdefault(iterator, step) != step:
            raise RuntimeError(
                "checkpointer.steps cannot save the place in this DataLoader, so a resume would "
                "read its first batches again. Write 'for epoch in checkpointer.epochs("
                "max_steps=count)', and in that loop 'for index, batch in "
                "checkpointer.enumerate(loader)'"
            )
        return batch

    for step in steps:
        with mock.patch.object(_BaseDataLoaderIter, "__next__", check_and_read):
            yield step


def _check(name: str, value: object) -> None:
    if not isinstance(value, dict) and not (
        hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    ):
        raise TypeError(
            f"Checkpointer cannot save {name}, which is a {type(value).__name__}. Pass a dict, or "
            "an object with the methods state_dict and load_state_dict"
        )
    inner = getattr(value, "optimizer", value)
    kinds = {type(each).__name__ for each in (value, inner)}
    if unsupported := kinds & {
        "FullyShardedDataParallel",
        "DeepSpeedEngine",
        "ZeroRedundancyOptimizer",
    }:
        raise TypeError(
            f"Checkpointer cannot save {name}, because it does not support {unsupported.pop()}. It "
            "supports plain models, DistributedDataParallel and FSDP2's fully_shard"
        )
