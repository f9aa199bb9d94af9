"""Reads the Chrome trace of torch's profiler, and converts it to small batches of events."""

from __future__ import annotations

import json
import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from ..frames import Json

# The start of an operator, a kernel, or one end of an arrow.
_EVENT = re.compile(rb'\{\s*"ph": *"[Xsf]"')
_TIME = re.compile(rb'"ts": *([0-9.]+)')
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds": *([0-9]+)')
_LONGEST_EVENT = 1 << 16
# These arguments are serial numbers, which would make each event a kind of its own.
_SERIAL_NUMBERS = {
    "External id",
    "Ev Idx",
    "Fwd thread id",
    "Record function id",
    "Sequence number",
    "correlation",
}
_MAX_NAME_LENGTH = 1000
_MAX_ARGS_LENGTH = 2000
# A batch takes the GIL for a few hundredths of a second, and fits into one message.
_EVENTS_IN_BATCH = 2000
_KIND_BYTES_IN_BATCH = 200_000


class TraceReader:
    """Holds the trace as a mapping of a deleted file, which not even a killed rank leaves behind.

    The events are parsed one at a time, so the trace takes little memory, and an event that is not
    valid JSON spoils no other.
    """

    def __init__(self, result: Any, most_events: int) -> None:
        import mmap
        import tempfile

        with tempfile.TemporaryDirectory(prefix="accel-profile-") as folder:
            path = os.path.join(folder, "trace.json")
            result.save(path)
            with open(path, "rb") as file:
                self._text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._most_events = most_events
        self._kinds: dict[tuple[str, ...], int] = {}
        self._events = self._read_events()
        # How many of the latest events exceed `most_events`.
        self.left_out = 0

    def next_batch(self) -> Json:
        """Returns the `kinds` and `events` of an OperatorBatch. There are none after the last."""
        kinds: list[Json] = []
        events: list[list[int]] = []
        kind_bytes = 0
        for event, track, time in self._events:
            args = {k: v for k, v in event.get("args", {}).items() if k not in _SERIAL_NUMBERS}
            if len(args_text := repr(args)) > _MAX_ARGS_LENGTH:
                args, args_text = {}, ""
            phase, name, category = event["ph"], event["name"][:_MAX_NAME_LENGTH], event["cat"]
            if (key := (phase, name, category, track, args_text)) not in self._kinds:
                self._kinds[key] = len(self._kinds)
                kinds.append(
                    {
                        "phase": phase,
                        "name": name,
                        "category": category,
                        "track": track,
                        "args": args,
                    }
                )
                kind_bytes += len(json.dumps(kinds[-1]))
            value = round(event["dur"] * 1000) if phase == "X" else event["id"]
            events.append([self._kinds[key], time, value])
            if len(events) == _EVENTS_IN_BATCH or kind_bytes > _KIND_BYTES_IN_BATCH:
                break
        return {"kinds": kinds, "events": events}

    def _read_events(self) -> Iterator[tuple[Json, str, int]]:
        """Yields each event with its track's name and its time in nanoseconds since the epoch."""
        text, decoder = self._text, json.JSONDecoder(parse_constant=str, strict=False)
        found = _BASE_TIME.search(text)
        base = int(found[1]) if found else 0
        starts = [found.start() for found in _EVENT.finditer(text)]
        last_time = self._last_time(starts)
        for start, end in zip(starts, [*starts[1:], len(text)]):  # noqa: B905
            source = text[start : min(end, start + _LONGEST_EVENT)].decode(errors="replace")
            try:
                event = decoder.raw_decode(source)[0]
            except ValueError:
                continue
            if event["ts"] <= last_time and (track := _track_of(event)):
                yield event, track, base + round(event["ts"] * 1000)

    def _last_time(self, starts: list[int]) -> float:
        """Returns the time of the last event to keep. torch lists kernels after all operators."""
        self.left_out = max(len(starts) - self._most_events, 0)
        if not self.left_out:
            return float("inf")
        times = (_TIME.search(self._text, start) for start in starts)
        return sorted(float(found[1]) for found in times if found)[self._most_events - 1]


def _track_of(event: Json) -> str:
    """Returns the name of the event's track, or nothing for the profiler's own bookkeeping."""
    process, thread = event["pid"], event["tid"]
    if not isinstance(process, int) or process < 0:
        return ""
    if process != os.getpid():
        return f"GPU {process}, stream {thread}"
    return "operators" if thread == process else f"operators, thread {thread}"
