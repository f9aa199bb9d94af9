"""Times spans on the GPU, with CUDA events that are read later and never waited for.

The CPU runs ahead of the GPU. A wait for data costs nothing while the GPU still has work queued,
and a collective that returns at once may hold the GPU up for long. So an event is recorded in the
training's stream at each end of a span, and the time between the two is what the span has cost.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch

from ..sensors import cuda_graphs, readback

# Spans are timed on the CPU alone while this many wait for the GPU.
_MOST_PENDING = 4096
# The GPU counts as idle between an update and the next fetch if that takes this share of a step.
_IDLE_SHARE = 0.05


class GpuClock:
    """Only the training's threads call this, and it makes no CUDA call during a graph's capture."""

    def __init__(self, device: torch.device, seconds: dict[str, float]) -> None:
        self._device, self._seconds = device, seconds
        self._stream: Any = None
        self._spare: list[Any] = []
        self._start: Any = None
        self._weight = 0.0
        # Pairs of events, each with the function that is to get the seconds between them.
        self._pending: collections.deque[tuple[Any, Any, Callable[[float], None]]]
        self._pending = collections.deque()
        # Two events at the last update, which the next fetch and the next backward pass use up.
        self._for_fetch: Any = None
        self._for_backward: Any = None
        self._updated_at = self._step_seconds = 0.0
        self._has_fetched = self._fetches = False
        # How often the GPU has lately been idle before a fetch, and before a backward pass.
        self._idle_before_fetch = self._idle_before_backward = 0.0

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
        """True if the GPU is usually idle in this part of a step, and so waits for the CPU."""
        is_before_fetch = self._fetches and not self._has_fetched
        return (self._idle_before_fetch if is_before_fetch else self._idle_before_backward) > 0.5

    def begin(self, weight: float) -> None:
        self._weight = weight
        self._start = self._record() if weight else None

    def end(self, category: str, on_cpu: float) -> None:
        weight = self._weight

        def correct(on_gpu: float) -> None:
            self._seconds[category] += weight * (on_gpu - on_cpu)

        start, self._start = self._start, None
        self._time_since(start, correct)

    def after_update(self, is_chosen: bool) -> None:
        now = perf_counter()
        self._step_seconds, self._updated_at = now - self._updated_at, now
        self._fetches, self._has_fetched = self._has_fetched, False
        if not (is_chosen and readback.is_safe()):
            return
        self._stream = torch.cuda.current_stream(self._device)
        self._read()
        self._for_fetch = self._record() if self._fetches else None
        self._for_backward = self._record()

    def before_fetch(self) -> None:
        self._has_fetched = True
        start, self._for_fetch = self._for_fetch, None
        self._time_since(start, self._take_gap)

    def _take_gap(self, seconds: float) -> None:
        is_idle = seconds > _IDLE_SHARE * self._step_seconds
        self._idle_before_fetch += (is_idle - self._idle_before_fetch) / 4

    def before_backward(self) -> None:
        """The forward pass lies before this, so its time on the GPU would say nothing."""
        if self._for_backward is not None and readback.is_safe():
            is_idle = self._is_reached(self._for_backward)
            self._idle_before_backward += (is_idle - self._idle_before_backward) / 4
            self._spare.append(self._for_backward)
            self._for_backward = None

    def _time_since(self, start: Any, then: Callable[[float], None]) -> None:
        if start is not None and (stop := self._record()) is not None:
            self._pending.append((start, stop, then))
            if len(self._pending) % 256 == 0:  # An evaluation makes no update that would read them.
                self._read()

    def _record(self) -> Any:
        if self._stream is None or len(self._pending) >= _MOST_PENDING or not readback.is_safe():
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
        while self._pending and self._is_reached(self._pending[0][1]):
            start, stop, then = self._pending.popleft()
            then(start.elapsed_time(stop) / 1000)
            self._spare += start, stop
