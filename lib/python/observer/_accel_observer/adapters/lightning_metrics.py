"""Carries what `self.log(..., on_epoch=True)` has added up in an epoch across a resume.

The epoch's figure may decide which checkpoint is kept, when to stop, or the learning rate.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import torch

from ..autosave.ledger import States
from ..autosave.patches import Patches


class EpochSums:
    def __init__(self, trainer: Any) -> None:
        self._trainer, self._results = trainer, trainer.fit_loop.epoch_loop._results
        # The saved sums of the figures that have not been logged since the resume, by their key.
        self._carried: dict[str, dict[str, Any]] = {}

    def capture(self) -> Callable[[], States]:
        """Returns a function that encodes the present sums. Only that one waits for the GPU."""
        carried = dict(self._carried)
        sums = [
            # Lightning replaces the value with each batch, but reduces the count in place.
            (key, each.meta, each.value, getattr(each, "cumulated_batch_size", 0) + 0)
            for key, each in self._results.valid_items()
            if each.is_tensor and each.meta.on_epoch
        ]

        def encode() -> States:
            for key, meta, value, count in sums:
                carried[key] = {"value": float(value), "count": int(count), "log": _options(meta)}
            return {"step.sums": json.dumps(carried).encode()}

        return encode

    def restore(self, states: States, patches: Patches) -> None:
        """Call this after the hooks at the epoch's start, which log their own figures again."""
        saved = json.loads(states["step.sums"])
        self._carried = {key: each for key, each in saved.items() if key not in self._results}

        def update(method: Any, key: str, *rest: Any, **named: Any) -> None:
            if key in self._carried:
                _put_back(self._results[key], self._carried.pop(key))
            method(key, *rest, **named)

        patches.around(self._results, "update_metrics", update)

    def end_epoch(self, method: Any) -> None:
        """Calls `method` with the figures that no batch has logged since the resume put back."""
        carried, self._carried = self._carried, {}
        zero = torch.zeros((), device=self._trainer.strategy.root_device)
        reduce = self._trainer.strategy.reduce
        for key, saved in carried.items():
            self._results.log(value=zero, batch_size=1, sync_dist_fn=reduce, **saved["log"])
            _put_back(self._results[key], saved)
        method()
        for key in carried:
            del self._results[key]


def _put_back(metric: Any, saved: dict[str, Any]) -> None:
    metric.value = metric.value.new_tensor(saved["value"])
    if metric.meta.is_mean_reduction:
        metric.cumulated_batch_size = metric.cumulated_batch_size.new_tensor(saved["count"])


def _options(meta: Any) -> dict[str, Any]:
    """Returns the arguments with which a figure has been logged."""
    same = {name: getattr(meta, name) for name in ("fx", "name", "prog_bar", "logger", "on_step")}
    sync = {"sync_dist": meta.sync.should, "rank_zero_only": meta.sync.rank_zero_only}
    return {**same, **sync, "reduce_fx": meta.reduce_fx.__name__}
