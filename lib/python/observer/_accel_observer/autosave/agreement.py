"""A rank's side of the agreement on where to save. lib/supervise/autosave has the other side."""

from __future__ import annotations

import threading

Point = tuple[int, int]


class Agreement:
    """Tracks the save points that the training passes, and the saves that are due at them.

    The observer's thread calls `hold` and `decide`, and the training's thread calls the rest.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._passed: Point = (0, 0)
        self._holds: set[str] = set()
        self._due: list[tuple[Point, str]] = []
        self.is_closed = False

    def hold(self, round_id: str) -> Point | None:
        """Keeps the training from passing another point, and returns the last that it passed."""
        with self._changed:
            if self.is_closed:
                return None
            self._holds.add(round_id)
            return self._passed

    def decide(self, round_id: str, after: list[int] | None, reason: str) -> bool:
        """Ends a hold. Returns True if a save is now due at the first point past `after`."""
        with self._changed:
            self._holds.discard(round_id)
            self._changed.notify_all()
            if after is None or self.is_closed:
                return False
            self._due.append(((after[0], after[1]), reason))
            return True

    def arrive(self, point: Point) -> set[str]:
        """Passes `point` once no hold remains, and returns the reasons for saving there."""
        with self._changed:
            while self._holds:
                self._changed.wait()
            self._passed = point
            reasons = {reason for after, reason in self._due if after < point}
            self._due = [(after, reason) for after, reason in self._due if after >= point]
            return reasons

    def postpone(self, reasons: set[str]) -> None:
        """Makes saves that were due at the last point due at the next."""
        with self._changed:
            self._due += [(self._passed, reason) for reason in reasons]

    def close(self) -> bool:
        """Says that no further point will come. Returns True if a save was still due."""
        with self._changed:
            self.is_closed = True
            self._holds.clear()
            self._changed.notify_all()
            was_due, self._due = bool(self._due), []
            return was_due
