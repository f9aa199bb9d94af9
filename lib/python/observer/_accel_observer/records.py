"""The Flight Recorder's entries, condensed into what each group has finished and awaits."""

from __future__ import annotations

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Json

_MOST_SHAPES = 4
_MOST_PASSED = 4
#: The functions that scripts call, by the names that NCCL's records have for them.
_PUBLIC_NAMES = {
    "all_reduce_barrier": "barrier",
    "_all_gather_base": "all_gather_into_tensor",
    "_reduce_scatter_base": "reduce_scatter_tensor",
}


def by_group(records: list[Json], failed_calls: list[str]) -> dict[tuple[str, str], Json]:
    """The keys are the names of a group and its backend. The newest collective counts as pending if
    its function is among the `failed_calls`, through which an exception came."""
    newest = max(records, key=lambda record: record["time_created_ns"], default=None)
    found: dict[tuple[str, str], Json] = {}
    for record, finished in _operations(records):
        backend, _, kind = record["profiling_name"].partition(":")
        kind = _PUBLIC_NAMES.get(kind, kind)
        key = record["process_group"][0], backend
        facts = found.setdefault(key, {"entered": 0, "passed": []})
        number = 0 if record.get("is_p2p") else record["collective_seq_id"]
        facts["entered"] = max(facts["entered"], number)
        failed = record is newest and any(kind in f or "backward" in f for f in failed_calls)
        if "pending" not in facts and (failed or not finished):
            facts["pending"] = _collective(record, number, kind)
        elif number and finished:
            facts["passed"] = [*facts["passed"][1 - _MOST_PASSED :], (record, number, kind)]
    for facts in found.values():
        facts["passed"] = [_collective(*each) for each in facts["passed"]]
    return found


def _operations(records: list[Json]) -> list[tuple[Json, bool]]:
    """Each operation's first record, and whether the operation has finished.

    The calls that NCCL coalesces, as in batch_isend_irecv, have a record each, and then one for
    the whole batch. They all have the same numbers, and torch retires only the last.
    """
    found: dict[object, tuple[Json, bool]] = {}
    for place, record in enumerate(records):
        numbers = record["collective_seq_id"], record.get("p2p_seq_id")
        on_nccl = record["profiling_name"].startswith("nccl:")
        key = (record["process_group"][0], numbers) if on_nccl else place
        # Gloo's state stays "scheduled", and NCCL's records are retired a moment after they end.
        finished = record["retired"] or record["state"] == "completed"
        found[key] = found.get(key, (record,))[0], finished
    return list(found.values())


def _collective(record: Json, number: int, kind: str) -> Json:
    sizes = [] if kind == "barrier" else record["input_sizes"]
    types = record.get("input_dtypes") or [""] * len(sizes)
    shapes = [f"{dtype}{list(size)}" for dtype, size in zip(types, sizes)]  # noqa: B905
    if len(shapes) > _MOST_SHAPES:
        shapes[_MOST_SHAPES:] = [f"{len(shapes) - _MOST_SHAPES} more"]
    places = [(each["filename"], each["line"], each["name"]) for each in record.get("frames", [])]
    users = [place for place in places if not frames.is_library(place[0])]
    return {
        "number": number,
        "queued_at": record["time_created_ns"],
        "kind": kind,
        "shapes": ", ".join(shapes),
        "stack": frames.stack(users[:1] if len(users) > 1 else places),
    }
