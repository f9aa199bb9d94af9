"""Summarizes the Flight Recorder's entries: what each group has finished, and what it waits for."""

from __future__ import annotations

from .. import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..frames import Json

_MAX_SHAPES = 4
_MAX_PASSED = 4
# Maps NCCL's internal names in the records to the functions that scripts call.
_PUBLIC_NAMES = {
    "all_reduce_barrier": "barrier",
    "_all_gather_base": "all_gather_into_tensor",
    "_reduce_scatter_base": "reduce_scatter_tensor",
}


def by_group(records: list[Json], failed_calls: list[str]) -> dict[tuple[str, str], Json]:
    """Returns a summary of the records for each (group name, backend name).

    `failed_calls` names the torch functions that an exception passed through. If the newest
    collective is among them, it counts as pending.
    """
    newest = max(records, key=lambda record: record["time_created_ns"], default=None)
    found: dict[tuple[str, str], Json] = {}
    for record, finished in _operations(records):
        backend, _, kind = record["profiling_name"].partition(":")
        kind = _PUBLIC_NAMES.get(kind, kind)
        key = record["process_group"][0], backend
        summary = found.setdefault(key, {"entered": 0, "passed": []})
        number = 0 if record.get("is_p2p") else record["collective_seq_id"]
        summary["entered"] = max(summary["entered"], number)
        failed = record is newest and any(kind in f or "backward" in f for f in failed_calls)
        if "pending" not in summary and (failed or not finished):
            summary["pending"] = _collective(record, number, kind)
        elif number and finished:
            summary["passed"] = [*summary["passed"][1 - _MAX_PASSED :], (record, number, kind)]
    for summary in found.values():
        summary["passed"] = [_collective(*each) for each in summary["passed"]]
    return found


def _operations(records: list[Json]) -> list[tuple[Json, bool]]:
    """Returns each operation's first record, and whether the operation has finished.

    When NCCL coalesces calls, as in batch_isend_irecv, each call gets a record and the whole batch
    gets one more. All of these have the same sequence numbers, and torch retires only the last.
    """
    found: dict[object, tuple[Json, bool]] = {}
    for index, record in enumerate(records):
        numbers = record["collective_seq_id"], record.get("p2p_seq_id")
        on_nccl = record["profiling_name"].startswith("nccl:")
        key = (record["process_group"][0], numbers) if on_nccl else index
        # Test both fields: on Gloo "state" stays "scheduled" for ever, and on NCCL "retired" is set
        # only a moment after the collective has completed.
        finished = record["retired"] or record["state"] == "completed"
        found[key] = found.get(key, (record,))[0], finished
    return list(found.values())


def _collective(record: Json, number: int, kind: str) -> Json:
    """Turns a Flight Recorder entry into a Collective of lib/protocol/shared/observer.hpp."""
    sizes = [] if kind == "barrier" else record["input_sizes"]
    types = record.get("input_dtypes") or [""] * len(sizes)
    shapes = [f"{dtype}{list(size)}" for dtype, size in zip(types, sizes)]  # noqa: B905
    if len(shapes) > _MAX_SHAPES:
        shapes[_MAX_SHAPES:] = [f"{len(shapes) - _MAX_SHAPES} more"]
    locations = [
        (each["filename"], each["line"], each["name"]) for each in record.get("frames", [])
    ]
    user_locations = [location for location in locations if not frames.is_library(location[0])]
    return {
        "number": number,
        "queued_at": record["time_created_ns"],
        "kind": kind,
        "shapes": ", ".join(shapes),
        "stack": frames.stack(user_locations[:1] if len(user_locations) > 1 else locations),
    }
