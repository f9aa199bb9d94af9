"""Sends a fingerprint of each optimizer's weights on some of its updates.

All ranks take one at updates 1, 2 and 4, and then at the multiples of a power of two. Each rank
chooses that power from its own costs, so the ranks need not agree on it to have updates in common.
"""

from __future__ import annotations

import collections
import itertools
import math
import operator
import time
import weakref
from typing import TYPE_CHECKING, Any

import torch

from ..autosave.weights import local_part, parameters_of
from ..sensors import readback, steps
from . import exchanges, losses, program, source, wrappers
from .parameters import Parameters, replacement_outside

if TYPE_CHECKING:
    from ..frames import Json

_MOST_OPTIMIZERS = 8
_MOST_PARAMETERS = 256
_MOST_GRADIENTS = 8
# A tensor's fingerprint is the sum of the magnitudes of some of its elements, with these factors.
_FACTORS = [1 + index / 16 for index in range(16)]
_NOT_FINITE = -1

_SHORTEST_PERIOD = 8
# Fingerprints may take this many seconds, and this share of the training's time beyond that.
_FREE_SECONDS = 0.05
_SHARE_OF_TIME = 0.004

_watched: weakref.WeakKeyDictionary[Any, _Optimizer] = weakref.WeakKeyDictionary()
_seen_by_shapes: collections.Counter[str] = collections.Counter()
_began: float | None = None
_spent = 0.0
_shared_updates = 0  # The updates of all optimizers whose parameters DDP or FSDP shares.


def watch() -> None:
    steps.on_update_begins, steps.on_update_ends = _before_update, _after_update


def _before_update(optimizer: torch.optim.Optimizer) -> None:
    global _began
    if _began is None:
        _began = time.perf_counter()
        exchanges.begin_training()
    watched = _watched.get(optimizer)
    if watched is None or watched.version != _version_of(optimizer):
        watched = _watched[optimizer] = _Optimizer(optimizer)
    watched.before_update(optimizer)


def _after_update(optimizer: torch.optim.Optimizer) -> None:
    _watched[optimizer].after_update(optimizer)


def _version_of(optimizer: torch.optim.Optimizer) -> tuple[int, int]:
    """Changes when the optimizer gains parameters, or a model is wrapped."""
    return sum([len(group["params"]) for group in optimizer.param_groups]), wrappers.made


def _is_over_budget() -> bool:
    return _spent > _FREE_SECONDS + _SHARE_OF_TIME * (time.perf_counter() - (_began or 0))


class _Optimizer:
    """What accel knows of one optimizer. It keeps neither the optimizer nor a tensor alive."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.version = _version_of(optimizer)
        shapes = program.digest([tuple(each.shape) for each in parameters_of([optimizer])])
        _seen_by_shapes[shapes] += 1
        self._id = f"{shapes}-{_seen_by_shapes[shapes]}"
        # Some programs make an optimizer for each parameter, or a new one for each step.
        is_one_of_many = sum(_seen_by_shapes.values()) > _MOST_OPTIMIZERS
        self._is_sampled = not (is_one_of_many and (len(_watched) > 64 or _is_over_budget()))
        self._updates = 0
        self._period = _SHORTEST_PERIOD
        self._sampled_at = time.perf_counter()
        self._chosen: list[int] | None = None  # The positions of the parameters that are sampled.
        self._wrappers: list[wrappers.Wrapper] = []
        self._exchange_times: list[list[int]] = []
        self._has_stepped_alone = False
        self._is_shared = False
        self._shared_updates_seen = _shared_updates
        self._weights: list[torch.Tensor] = []  # These are set only during an update.
        self._lengths: list[int] = []
        self._step = 0
        self._cost = 0.0

    def before_update(self, optimizer: torch.optim.Optimizer) -> None:
        """Copies some weights. Until now, replicas have had the chance to become equal again."""
        self._updates += 1
        is_due = self._updates in (1, 2, 4) or self._updates % self._period == 0
        if not (self._is_sampled and (is_due or losses.has_just_gone_bad()) and readback.is_safe()):
            return
        began = time.perf_counter()
        parameters = parameters_of([optimizer])
        with torch.no_grad():
            if self._chosen is None:
                self._chosen = self._describe(optimizer, parameters)
                if sum(_seen_by_shapes.values()) == 1:
                    began = time.perf_counter()  # Reading the source is no recurring cost.
            pieces = [_some_of(parameters[index]) for index in self._chosen]
            self._lengths = [len(piece) for piece in pieces]
            self._weights = [torch.cat(pieces) if pieces else torch.empty(0, device="cpu")]
        self._step = steps.upcoming()
        self._cost = time.perf_counter() - began

    def after_update(self, optimizer: torch.optim.Optimizer) -> None:
        """Adds the gradients and sends the sample. A closure computes them during the update."""
        global _shared_updates
        _shared_updates += self._is_shared
        for wrapper in self._wrappers:
            self._has_stepped_alone |= wrapper.steps_alone()
        if not self._weights:
            return
        began = time.perf_counter()
        if self._updates == 4 and (name := replacement_outside(optimizer, list(_watched))):
            program.update(replaced_parameter=name[-100:])
        weights = self._weights.pop()
        gradients = [each.grad for each in parameters_of([optimizer]) if each.grad is not None]
        sample = {
            "optimizer": self._id,
            "update": self._updates,
            "step": self._step,
            "rates": [_rate_of(group) for group in optimizer.param_groups[:8]],
            "has_gradients": bool(gradients),
            "exchange": self._exchange(),
            "is_beside_wrapper": _shared_updates > self._shared_updates_seen,
            "gpu_memory": _gpu_memory(weights.device),
        }
        self._shared_updates_seen = _shared_updates
        with torch.no_grad():
            pieces = [_some_of(each) for each in _choose_gradients(gradients, weights.device)]
            values = torch.cat([weights, *pieces])
        lengths = self._lengths + [len(piece) for piece in pieces]
        count = len(self._lengths)
        readback.read(values, lambda numbers: _send(sample, numbers, lengths, count))
        self._pace(self._cost + time.perf_counter() - began)

    def _describe(self, optimizer: Any, parameters: list[torch.Tensor]) -> list[int]:
        """Tells the launcher about the parameters, and returns the positions of those to sample."""
        self._is_sampled = False  # It stays so if anything below fails.
        parts = [local_part(each) for each in parameters]
        usable = [i for i, part in enumerate(parts) if part.numel() and readback.can_read(part)]
        usable = [index for index in usable if parts[index].device == parts[usable[0]].device]
        if not usable and any(part.numel() for part in parts):
            raise TypeError("accel cannot read these parameters")
        chosen = usable[:: len(usable) // _MOST_PARAMETERS + 1]
        found = Parameters([parameters[index] for index in chosen])
        self._wrappers, self._is_shared = found.wrappers, bool(found.group)
        program.describe()
        facts = {
            "id": self._id,
            "names": [name[-100:] for name in found.names],
            "roles": found.roles,
            "group": found.group,
            "largest": max((part.numel() for part in parts), default=0),
            "has_schedule": any(group.get("initial_lr") for group in optimizer.param_groups),
            "gpus": sorted({_gpu_name(part.device) for part in parts if part.is_cuda}),
            "at": program.users_line(),
        }
        if found.wrappers:
            facts["wrapped_at"] = found.wrappers[-1].at
            facts["unwrapped_at"] = source.use_of_inner_module()
        program.send("optimizer_facts", facts)
        self._is_sampled = True
        return chosen

    def _exchange(self) -> str:
        """Says what DDP has done since the last sample, as a value of WeightSample::Exchange."""
        times = [each.exchange_times() for each in self._wrappers]
        before, self._exchange_times = self._exchange_times or [[]] * len(times), times
        if not times:
            return "no_wrapper"
        if any(each.has_uneven_steps() for each in self._wrappers):
            return "uneven"
        if any(now == then or not any(now) for now, then in zip(times, before)):  # noqa: B905
            return "no_sync" if self._has_stepped_alone else "bypassed"
        if self._has_stepped_alone or any(each.has_own_rules() for each in self._wrappers):
            return "partial"
        return "exchanged"

    def _pace(self, cost: float) -> None:
        """Doubles or halves the period, so that the samples stay within their share of the time."""
        global _spent
        _spent += cost
        now = time.perf_counter()
        share, self._sampled_at = cost / (now - self._sampled_at), now
        if self._updates % self._period == 0:
            if share > _SHARE_OF_TIME and _is_over_budget():
                self._period *= 2
            elif share < _SHARE_OF_TIME / 4:
                self._period = max(self._period // 2, _SHORTEST_PERIOD)


def _some_of(tensor: Any) -> torch.Tensor:
    """Returns a view of a few elements, spread over this rank's part of the tensor."""
    part: torch.Tensor = getattr(tensor, "_local_tensor", tensor)
    size = part.numel() if part.untyped_storage().nbytes() else 0  # FSDP frees its copies' memory.
    count = min(size, len(_FACTORS))
    # An odd stride keeps the elements from all lying in one column.
    return part.as_strided((count,), ((size // (count or 1) - 1) | 1 if size else 1,))


def _choose_gradients(gradients: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    """Returns the last few vectors. A matrix may rightly be zero almost everywhere."""
    vectors = (local_part(each) for each in reversed(gradients) if each.ndim <= 1)
    usable = (each for each in vectors if readback.can_read(each) and each.device == device)
    return list(itertools.islice(usable, _MOST_GRADIENTS))


def _send(sample: Json, numbers: list[float], lengths: list[int], weight_count: int) -> None:
    magnitudes = map(abs, numbers)
    sums = [sum(map(operator.mul, _FACTORS[:length], magnitudes)) for length in lengths]
    weights, gradients = sums[:weight_count], sums[weight_count:]
    sample["weights"] = [_rounded(each) for each in weights]
    sample["gradients"] = _rounded(sum(gradients)) if gradients else None
    program.update(largest_exchange=exchanges.largest)
    program.send("weight_sample", {**sample, "loss": losses.latest})


def _rounded(number: float) -> float:
    return float(f"{number:.9g}") if math.isfinite(number) else _NOT_FINITE


def _rate_of(group: Json) -> float:
    """Returns a parameter group's learning rate, or -1 if it has none that is free to read."""
    rate = group.get("lr")
    return _rounded(float(rate)) if rate is not None and getattr(rate, "is_cpu", True) else -1


def _gpu_name(device: torch.device) -> str:
    """Returns the GPU's UUID, which is the same for all processes whatever each of them sees."""
    return str(torch.cuda.get_device_properties(device).uuid)


def _gpu_memory(device: torch.device) -> Json | None:
    """Returns what this process's tensors take up on the GPU. The allocator's cache is left out."""
    if device.type != "cuda":
        return None
    used = torch.cuda.memory_stats_as_nested_dict(device).get("allocated_bytes", {}).get("all")
    capacity = torch.cuda.get_device_properties(device).total_memory
    return used and {"used": used["current"], "free": capacity - used["peak"]}
