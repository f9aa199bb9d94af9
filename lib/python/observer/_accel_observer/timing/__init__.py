"""Measures where a training's time goes. docs/internals/timing.md explains the method.

`spans` is the stopwatch, `timed_calls` starts and stops it, and `gpu_clock` corrects it for a GPU.
`activity` says from a stack what the training is doing, with the help of `loop`. These modules
import torch, and are loaded when the program first makes an optimizer or a DistributedDataParallel.
"""

from __future__ import annotations

from .. import hooks
from ..sensors import steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

    from ..frames import Json

_is_loaded = False
# True once the program has made a DistributedDataParallel of several ranks.
has_replicas = False


def watch() -> None:
    steps.on_first_optimizer.append(_load)
    hooks.after_import("torch.nn.parallel.distributed", _watch_replicas)


def _watch_replicas(module: ModuleType) -> None:
    def note(ddp: Any, *_: object, **__: object) -> None:
        global has_replicas
        has_replicas |= ddp.process_group.size() > 1
        _load()

    hooks.after_call(module.DistributedDataParallel, "__init__", note)


def _load() -> None:
    global _is_loaded
    if not _is_loaded:
        from ..adapters import progress
        from . import activity, timed_calls  # noqa: F401

        _is_loaded = True
        timed_calls.watch()
        progress.watch()


def describe() -> Json | None:
    """Returns the Timing of lib/protocol/shared/timing.hpp, or None before the first update."""
    if not _is_loaded:
        return None
    from . import spans

    return spans.describe()


def sample() -> Json | None:
    """Returns the ActivitySample of lib/protocol/shared/observer.hpp, or None until then."""
    if not _is_loaded:
        return None
    from . import activity

    return activity.sample()
