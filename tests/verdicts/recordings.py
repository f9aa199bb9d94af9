"""Stores the evidence that accel recorded for the zoo's cases, and reads it back for replay.

`scripts/bench verdicts --record` writes one file for each kind. A file is xz-compressed JSON: the
case that was run, the source lines that its report must name, and each launcher's events as
supervise::EvidenceLog wrote them.
"""

from __future__ import annotations

import dataclasses
import json
import lzma
import re
import socket
from pathlib import Path
from typing import Any

from bench.harness import ROOT
from bench.zoo import Case

FOLDER = Path(__file__).resolve().parent / "evidence"
VARIABLE = "ACCEL_RECORD_EVIDENCE"


def path_of(kind: str) -> Path:
    return FOLDER / f"{kind}.json.xz"


def neutral(text: str, job_folder: Path) -> str:
    """Replaces this machine's paths and host name. Libraries' paths still look like libraries'."""
    text = text.replace(str(job_folder), "/job").replace(str(ROOT), "/src")
    text = re.sub(r"/[\w./+-]*?/(lib/python3|bin/python|share/accel/)", r"/env/\1", text)
    text = text.replace(str(job_folder.parent), "/tmp").replace(f"{Path.home()}/", "/home/user/")
    return re.sub(rf"(?<![\w/.-]){re.escape(socket.gethostname())}(?![\w/-])", "node-a", text)


def without_defaults(value: Any) -> Any:
    """Drops the fields that are false, zero or empty, which are most of a progress check."""
    if isinstance(value, list):
        return [without_defaults(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: without_defaults(item) for key, item in value.items()}
    return {key: item for key, item in fields.items() if item}


def events_in(log: str) -> list[Any]:
    events = []
    for line in log.splitlines():
        event = json.loads(line, parse_float=lambda number: round(float(number), 4))
        body = without_defaults(event["body"]) if event["type"] == "check" else event["body"]
        events.append({"type": event["type"], "body": body})
    return events


def source_lines(case: Case) -> list[str]:
    """Returns those of the case's expectations that name a line of a job's source."""
    return [words for words in case.kind.says if re.match(r"\w+\.py", words)]


def as_recorded(case: Case, recording: Any) -> Case:
    """Returns the case with the recording's line numbers, since editing a job moves its lines."""
    moved = dict(zip(source_lines(case), recording["lines"], strict=True))
    says = tuple(moved.get(words, words) for words in case.kind.says)
    return dataclasses.replace(case, kind=dataclasses.replace(case.kind, says=says))


def save(case: Case, logs: list[str]) -> None:
    """`logs` are the launchers' evidence logs, already made `neutral`."""
    recording = {
        "case": str(case),
        "lines": source_lines(case),
        "launchers": [events_in(log) for log in logs],
    }
    FOLDER.mkdir(exist_ok=True)
    text = json.dumps(recording, separators=(",", ":"))
    path_of(case.kind.name).write_bytes(lzma.compress(text.encode()))


def load(kind: str) -> Any:
    return json.loads(lzma.decompress(path_of(kind).read_bytes()))
