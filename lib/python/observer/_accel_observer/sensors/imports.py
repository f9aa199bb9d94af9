"""Reports the main thread's imports, so that the supervisor does not take a slow one for a hang.

The main thread must send these reports itself. Loading a native module holds the GIL, and so may
the code after the import, and the observer's thread cannot answer requests during that time.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class ImportWatcher:
    """A finder on sys.meta_path that finds nothing, but learns of every import that way."""

    def __init__(self) -> None:
        self._thread = get_ident()
        self._notify: Callable[[bool], None] = lambda _: None
        self._outermost: object = None

    def watch(self, notify: Callable[[bool], None]) -> None:
        """Calls `notify` with True when an outermost import begins, and with False when it ends."""
        self._notify = notify
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> None:
        if self._outermost or get_ident() != self._thread:
            return
        # importlib's lock for a module lives exactly as long as the module's import runs, so a weak
        # reference to the lock tells when the import has ended.
        locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
        lock = locks[name]() if name in locks else None
        if lock is not None:
            self._outermost = ref(lock, lambda _: self.end())
            self._notify(True)

    def end(self) -> None:
        if self._outermost:
            self._outermost = None
            self._notify(False)
