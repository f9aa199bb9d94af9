"""Keeps DataLoader workers alive through a stop signal that their rank handles.

A scheduler signals every process of a job. If the workers died of that signal, torch would raise an
error in the rank, in the middle of the save that the signal asked for. So a worker defers each stop
signal that its rank handles or ignores.

A rank also uses SIGTERM to end its own workers. A Python handler can neither tell who sent a signal
nor run while the worker is stuck in native code. So torch's native SIGTERM handler moves to another
signal, `_TERMINATE`. A worker gets that signal when its rank sends it SIGTERM, and when its rank
has exited.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys

from . import hooks, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_TERMINATE: int = _signal.SIGRTMAX - 4
# The code that multiprocessing passes to `python -c` when it starts a process without forking.
_COMMANDS = [
    b"from multiprocessing.spawn import spawn_main",
    b"from multiprocessing.forkserver import main",
    b"from multiprocessing.resource_tracker import main",
]
_F_SETSIG = 10

# The pid of the process that started this one through multiprocessing.
_rank_pid = 0
# The original handler of each signal whose handler this module has replaced.
_replaced: dict[int, Any] = {}
# The deferred signals, as (pid, signal). The pid keeps a forked child from raising its parent's.
_deferred: set[tuple[int, int]] = set()


def watch() -> None:
    hooks.after_import("multiprocessing.popen_fork", _watch_kill)
    hooks.after_import("multiprocessing.process", _watch_start)
    if _was_started_by_multiprocessing():
        # Defer stop signals from the start: this process's imports take seconds, and only after
        # them is it known whether it is a DataLoader worker. multiprocessing's fork server defers
        # them for good, because its workers cannot outlive it.
        _replaced[_TERMINATE] = _signal.signal(_TERMINATE, _restore_signals)
        _defer_stop_signals(os.getppid())


def _was_started_by_multiprocessing() -> bool:
    if sys.argv[:1] != ["-c"]:
        return False
    with open("/proc/self/cmdline", "rb") as file:
        command = file.read()
    return any(each in command for each in _COMMANDS)


def _watch_kill(_: ModuleType) -> None:
    """Makes os.kill also send `_TERMINATE` when it sends SIGTERM to a process that handles that.

    A rank can then still end its DataLoader workers, which defer SIGTERM.
    """
    kill = os.kill

    def end_worker(pid: int, signal: int) -> None:
        if signal == _signal.SIGTERM and pid != os.getpid() and processes.catches(pid, _TERMINATE):
            kill(pid, _TERMINATE)

    hooks.before_call(os, "kill", end_worker)


def _watch_start(module: ModuleType) -> None:
    """Hooks the start of multiprocessing's children, so that only loader workers defer signals."""

    def on_start(process: Any, *_: object, **__: object) -> None:
        torch_signals = sys.modules.get("torch.utils.data._utils.signal_handling")
        # Compare only the name, since torchdata's loaders have their own `_worker_loop`.
        target = getattr(getattr(process, "_target", None), "__name__", "")
        if torch_signals and target == "_worker_loop":
            hooks.after_call(torch_signals, "_set_worker_signal_handlers", _become_worker)
        else:
            _restore_signals()

    hooks.before_call(module.BaseProcess, "_bootstrap", on_start)


def _become_worker() -> None:
    """Moves torch's SIGTERM handler to `_TERMINATE`, and starts to defer stop signals."""
    import ctypes
    import fcntl
    import multiprocessing

    sigaction, handler = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(256)
    sigaction(_signal.SIGTERM, None, handler)
    # Drop the Python-level handler first. Python would otherwise reset the signal as it exits, and
    # so remove torch's handler.
    _signal.signal(_TERMINATE, _signal.SIG_DFL)
    sigaction(_TERMINATE, handler, None)

    # The rank holds the other end of this pipe. Ask Linux for `_TERMINATE` when that end closes.
    rank: Any = multiprocessing.parent_process()
    fcntl.fcntl(rank.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(rank.sentinel, _F_SETSIG, _TERMINATE)
    fcntl.fcntl(rank.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    _defer_stop_signals(rank.pid)
    # torch installs its SIGTERM handler even if the signal was ignored, so always replace it.
    _signal.signal(_signal.SIGTERM, _defer_signal)
    _replaced[_signal.SIGTERM] = _signal.SIG_DFL
    # A spawned worker takes a while to exit, and Python removes its handlers early in that time.
    # Ignore the stop signals from then on.
    for signal in processes.STOP_SIGNALS:
        atexit.register(_signal.signal, signal, _signal.SIG_IGN)


def _defer_stop_signals(rank: int) -> None:
    """Installs `_defer_signal` for each stop signal that is not ignored or handled natively."""
    global _rank_pid
    _rank_pid = rank
    for signal in processes.STOP_SIGNALS:
        if _signal.getsignal(signal) not in (_signal.SIG_IGN, None, _defer_signal):
            _replaced[signal] = _signal.signal(signal, _defer_signal)


def _defer_signal(signal: int, _: object) -> None:
    """Defers the signal if the rank will survive it, or else lets it take its usual course."""
    if processes.catches(_rank_pid, signal) or processes.ignores(_rank_pid, signal):
        _deferred.add((os.getpid(), signal))
    else:
        _signal.signal(signal, _replaced.get(signal, _signal.SIG_DFL))
        _signal.raise_signal(signal)


def _restore_signals(*_: object) -> None:
    """Restores the handlers of a process that is not a worker, and raises its deferred signals."""
    ours = [
        each for each in _replaced if _signal.getsignal(each) in (_defer_signal, _restore_signals)
    ]
    for signal in ours:
        _signal.signal(signal, _replaced[signal])
    for pid, signal in list(_deferred):
        if pid == os.getpid():
            _signal.raise_signal(signal)
