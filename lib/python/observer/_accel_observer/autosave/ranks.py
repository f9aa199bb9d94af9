"""The collectives with which ranks begin a training and complete a save. No step needs them."""

from __future__ import annotations

from typing import Any, TypeVar

import torch.distributed as dist

from . import gpu

T = TypeVar("T")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def all_gather(value: T) -> list[T]:
    values = [value] * world_size()
    if len(values) > 1:
        with gpu.selected():
            dist.all_gather_object(values, value)
    return values


def barrier() -> None:
    """Waits until all ranks have arrived."""
    all_gather(None)


def gather(value: T) -> list[T]:
    """Returns all ranks' values on rank 0, and only the rank's own value elsewhere."""
    values = [value] * (world_size() if rank() == 0 else 1)
    if world_size() > 1:
        with gpu.selected():
            dist.gather_object(value, values if rank() == 0 else None)
    return values


def broadcast(value: T) -> T:
    """Returns rank 0's value."""
    values = [value]
    if world_size() > 1:
        with gpu.selected():
            dist.broadcast_object_list(values)
    return values[0]


def scatter(values: list[T] | None) -> T:
    """Returns this rank's item of rank 0's list."""
    own: list[Any] = [values[0] if values else None]
    if world_size() > 1:
        with gpu.selected():
            dist.scatter_object_list(own, values)
    item: T = own[0]
    return item
