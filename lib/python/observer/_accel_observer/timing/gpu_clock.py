"""Times spans on the GPU, with CUDA events that are read later and never waited for.

The CPU runs ahead of the GPU. A wait for data costs nothing while the GPU still has work queued,
and a collective that returns at once may hold the GPU up for long. So an event is recorded in the
training's stream at each end of a span, and the time between the two is what the span has cost.
"""

from __future__ import annotations

import collections
from typing import Any

import torch

from ..sensors import cuda_graphs, readback

# Spans are timed on the CPU alone while this many wait for the GPU.
_MOST_PENDING = 4096


class GpuClock:
    """Only the training's threads call this, and it makes no CUDA call during a graph's capture."""

    def __init__(self, device: torch.device, seconds: dict[str, float]) -> None:
        self._device, self._seconds = device, seconds
        self._stream: Any = None
        self._spare: list[Any] = []
        self._start: Any = None
        self._weight = 0.0
        # For each span: its two events, its category, its length on the CPU and its weight.
        self._pending: collections.deque[tuple[Any, Any, str, float, float]] = collections.deque()
        self._update: Any = None
        self._idleness = 0.0

    @classmethod
    def of(cls, optimizer: Any, seconds: dict[str, float]) -> GpuClock | None:
        """Returns a clock that corrects `seconds`, or None if the program uses no GPU."""
        if not torch.cuda.is_initialized():
            return None
        devices = [each.device for group in optimizer.param_groups for each in group["params"][:1]]
        # An optimizer may keep its weights on the CPU for a model that runs on a GPU.
        indexes = range(torch.cuda.device_count())
        devices += [torch.device("cuda", i) for i in indexes if torch.cuda.memory_reserved(i)]
        return next((cls(each, seconds) for each in devices if each.type == "cuda"), None)

    @property
    def runs_dry(self) -> bool:
        """True if the GPU usually finishes a step before the CPU has queued most of the next one.

        Only then does the script's other work on the CPU delay the training.
        """
        return self._idleness > 0.5

    def begin(self, weight: float) -> None:
        self._weight = weight
        self._start = self._record() if weight and len(self._pending) < _MOST_PENDING else None

    def end(self, category: str, on_cpu: float) -> None:
        start, self._start = self._start, None
        if start is not None and (stop := self._record()) is not None:
            self._pending.append((start, stop, category, on_cpu, self._weight))
            # An evaluation makes no update that would read the events.
            if len(self._pending) % 256 == 0:
                self._read()

    def after_update(self, is_chosen: bool) -> None:
        if not (is_chosen and readback.is_safe()):
            return
        self._stream = torch.cuda.current_stream(self._device)
        self._read()
        if self._update is None:
            self._update = self._record()

    def before_backward(self) -> None:
        if self._update is not None and readback.is_safe():
            self._idleness += (self._is_reached(self._update) - self._idleness) / 8
            self._spare.append(self._update)
            self._update = None

    def _record(self) -> Any:
        if self._stream is None or not readback.is_safe():
            return None
        event = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)
        try:
            event.record(self._stream)
        except RuntimeError:  # The GPU has failed, and the program's next call will say so.
            return None
        return event

    @staticmethod
    def _is_reached(event: Any) -> bool:
        with cuda_graphs.capture_lock:
            try:
                return not cuda_graphs.captures and bool(event.query())
            except RuntimeError:
                return False

    def _read(self) -> None:
        """Replaces the CPU's times of the spans that the GPU has finished with the GPU's times."""
        while self._pending and self._is_reached(self._pending[0][1]):
            start, stop, category, on_cpu, weight = self._pending.popleft()
            self._seconds[category] += weight * (start.elapsed_time(stop) / 1000 - on_cpu)
            self._spare += start, stop
