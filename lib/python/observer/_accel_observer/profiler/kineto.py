"""Turns torch's profiler on and off, and keeps it out of the way of the program.

The profiler belongs to the thread that turned it on, which here is always the main thread. This
module calls torch's native functions. Their Python wrappers would wait for the GPU without a time
limit, and would create a context on the first GPU in a rank that has not chosen its device.
"""

from __future__ import annotations

import os
import sys
import time

from .. import hooks, try_or
from ..sensors import collectives, cuda_graphs, steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The longest waits before the profiler stops, in seconds. Gloo's counters may show a collective
# that has finished, so that wait is short.
_TIME_FOR_KERNELS = 2.0
_TIME_FOR_GLOO = 0.5
# Kineto, the library under torch's profiler, logs nothing at this level.
_SILENT = "6"

# True if this module has used Kineto since the script last prepared a trace of its own.
_has_replaced_trace = False


def _torch() -> Any:
    return sys.modules["torch"]


def is_on() -> bool:
    """True if a profiler is on for the calling thread, whether accel's or the script's."""
    return bool(_torch().autograd._profiler_enabled())


def is_used_by_script() -> bool:
    """True if the script is recording on any thread. Call this only while accel is not."""
    return is_on() or bool(_torch().autograd.profiler._is_profiler_enabled)


def can_switch() -> bool:
    """False in a backward pass, whose end undoes a switch, and during a CUDA graph's capture."""
    return _torch()._C._current_graph_task_id() == -1 and not cuda_graphs.captures


def autograd_nodes() -> int:
    """Returns how many nodes the calling thread has added to autograd's graphs so far."""
    return int(_torch()._C._autograd._get_sequence_nr())


def turn_on() -> bool:
    """Returns False if torch refuses because the script's own profiler is warming up."""
    global _has_replaced_trace
    native = _torch()._C._autograd
    settings = _torch().autograd.profiler.profile(use_kineto=True)
    activities = settings.kineto_activities
    if _can_record_kernels():
        activities.add(_torch().profiler.ProfilerActivity.CUDA)
    # Leave out the user's scope: `record_function` and the spans of Gloo's collectives. Such a span
    # may still be open when the profiler stops, and torch then writes its end into freed memory.
    scope = _torch()._C._profiler.RecordScope
    scopes = set(scope.__members__.values()) - {scope.USER_SCOPE}
    # Kineto reads its log level at its first use. It would print a line at each start and stop.
    is_level_given = "KINETO_LOG_LEVEL" in os.environ
    os.environ.setdefault("KINETO_LOG_LEVEL", _SILENT)
    try:
        with cuda_graphs.capture_lock:
            native._prepare_profiler(settings.config(), activities)
            _has_replaced_trace = True
            native._enable_profiler(settings.config(), activities, scopes)
    except RuntimeError as error:
        if "Can't disable Kineto profiler" not in str(error):
            raise
        return False
    finally:
        if not is_level_given:
            del os.environ["KINETO_LOG_LEVEL"]
    return True


def turn_off() -> Any:
    """Returns torch's result, whose method `save` writes a Chrome trace."""
    with cuda_graphs.capture_lock:
        _wait_while(_has_kernels_queued, _TIME_FOR_KERNELS)
        # Gloo's threads record their operators too, and must not do so while the events are freed.
        _wait_while(collectives.gloo_may_be_busy, _TIME_FOR_GLOO)
        return _torch()._C._autograd._disable_profiler()


def ignore_in_forked_child() -> None:
    """Keeps a child from gathering events for ever with the profiler that it has inherited."""
    _torch().autograd._enable_record_function(False)


def give_way_to_script(stop: Callable[[], None]) -> None:
    """Has `stop` called before the script prepares or starts a profiler, since only one can run."""

    def before_preparing(*_: object, **__: object) -> None:
        global _has_replaced_trace
        stop()
        _has_replaced_trace = False

    # A script with a schedule prepares its trace some steps before it starts it. Recent releases
    # of torch let accel record in between, and that trace is then gone.
    def before_starting(config: Any, activities: Any, *_: object, **__: object) -> None:
        stop()
        if _has_replaced_trace:
            module._prepare_profiler(config, activities)

    module = _torch().autograd.profiler
    hooks.before_call(module, "_prepare_profiler", steps.hidden_from_compiler(before_preparing))
    hooks.before_call(module, "_enable_profiler", steps.hidden_from_compiler(before_starting))
    legacy = _torch().autograd.profiler_legacy
    hooks.before_call(legacy, "_enable_profiler_legacy", lambda *_, **__: stop())


def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while try_or(condition, False) and time.monotonic() < deadline:
        time.sleep(0.005)


def _can_record_kernels() -> bool:
    torch = _torch()
    kinds = torch.profiler.supported_activities()
    if not torch.cuda.is_initialized() or torch.profiler.ProfilerActivity.CUDA not in kinds:
        return False
    # Before CUDA 12.6, a profiler that starts after a graph was captured can crash the process.
    version = [int(part) for part in (torch.version.cuda or "0").split(".")]
    return not cuda_graphs.replays or version >= [12, 6]


def _has_kernels_queued() -> bool:
    """True while a GPU has not finished its kernels, which the trace would then lack."""
    torch = _torch()
    return torch.cuda.is_initialized() and any(
        torch._C._cuda_hasPrimaryContext(device) and not torch.cuda.current_stream(device).query()
        for device in range(torch.cuda.device_count())
    )
