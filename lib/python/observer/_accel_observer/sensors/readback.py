"""Reads a few numbers from a tensor without ever waiting for a GPU."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import torch

from . import cuda_graphs

# A GPU that is this far behind is stuck, and further reads are dropped.
_MOST_PENDING = 256

# For each read in order: the event that follows its copy, if it needs one; the copy; its callback.
_pending: collections.deque[tuple[Any, torch.Tensor, Callable[[Any], None]]] = collections.deque()


def is_safe() -> bool:
    """False while an operation on a tensor would become part of a CUDA graph or of a trace."""
    return not (cuda_graphs.captures or torch._C._len_torch_dispatch_stack())


def can_read(tensor: torch.Tensor) -> bool:
    """True for a dense tensor of real numbers in the memory of the CPU or of a GPU."""
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    is_dense = tensor.layout == torch.strided and tensor.is_floating_point()
    return is_plain and is_dense and (tensor.is_cpu or tensor.is_cuda)


def read(tensor: torch.Tensor, then: Callable[[Any], None]) -> None:
    """Calls `then` with `tensor.tolist()`: at once on the CPU, and from a later call for a GPU."""
    if tensor.is_cpu:
        _pending.append((None, tensor.detach().clone() if _pending else tensor, then))
    elif len(_pending) < _MOST_PENDING:
        copy = tensor.detach().to("cpu", non_blocking=True)
        event = torch.cuda.current_stream(tensor.device).record_event()
        _pending.append((event, copy, then))
    deliver()


def deliver() -> None:
    """Calls the callbacks of the reads whose copies have arrived."""
    while _pending and is_safe() and (_pending[0][0] is None or _pending[0][0].query()):
        _, copy, then = _pending.popleft()
        then(copy.tolist())
