"""Runs a function on the main thread between two bytecodes, as a signal's handler would run.

Unlike a signal, that interrupts no system call.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class PendingCall:
    """Keep this for ever, because Python holds only its address.

    The C function that Python calls is PyObject_IsTrue, on an object whose `__bool__` runs the
    action. A callback made by ctypes would swallow a KeyboardInterrupt that arrives meanwhile.
    """

    def __init__(
        self, action: Callable[[], None], wrap: Callable[[Any], Any] = lambda run: run
    ) -> None:
        """`wrap` may wrap the function that Python calls, as to hide it from a compiler."""
        import ctypes

        def run(_: object) -> bool:
            self._is_pending = False
            action()
            return False

        self._is_pending = False
        self._target = type("Target", (), {"__bool__": wrap(run)})()
        add = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
            ("Py_AddPendingCall", ctypes.pythonapi)
        )
        is_true = ctypes.cast(ctypes.pythonapi["PyObject_IsTrue"], ctypes.c_void_p)
        self._add: Callable[[], int] = lambda: add(is_true, self._target)

    def request(self) -> None:
        """Has the action run once the main thread next runs Python. Any thread may call this."""
        if not self._is_pending:
            self._is_pending = True
            if self._add() != 0:
                self._is_pending = False
