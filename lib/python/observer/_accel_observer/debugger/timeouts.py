"""Lifts the timeouts of this rank's process groups while a rank of the job is being debugged.

torch reads a group's timeout when a collective begins, so one that already waits keeps its own.
"""

from __future__ import annotations

import contextlib
import datetime
import sys
import weakref
from collections.abc import Iterator
from typing import Any

# Longer than any session, and short enough for the backends that count milliseconds in 32 bits.
_PAUSED = datetime.timedelta(days=20)

# The timeout that each group's backends had before the pause, by the type of their device.
_earlier: weakref.WeakKeyDictionary[Any, dict[str, datetime.timedelta]] = (
    weakref.WeakKeyDictionary()
)


def _backends() -> Iterator[tuple[Any, str, Any]]:
    """Yields each process group with the device type and the backend of each of its devices."""
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    for group in list(getattr(world, "pg_map", ())):
        for device in getattr(group, "_device_types", ()):
            backend = group._get_backend(device)
            # TORCH_DISTRIBUTED_DEBUG=DETAIL puts a wrapper around the backend.
            yield group, device.type, getattr(backend, "wrapped_pg", backend)


def _set_timeout(backend: Any, timeout: datetime.timedelta) -> None:
    (getattr(backend, "set_timeout", None) or backend._set_default_timeout)(timeout)


def pause() -> None:
    for group, device, backend in _backends():
        # Not every backend has a timeout that can be read and changed.
        with contextlib.suppress(AttributeError, RuntimeError, TypeError):
            if (timeout := backend.options._timeout) < _PAUSED:
                _set_timeout(backend, _PAUSED)
                _earlier.setdefault(group, {})[device] = timeout


def restore() -> None:
    """Undoes `pause`, except where the program has set another timeout since."""
    for group, device, backend in _backends():
        timeout = _earlier.get(group, {}).pop(device, None)
        if timeout is not None and backend.options._timeout == _PAUSED:
            _set_timeout(backend, timeout)
