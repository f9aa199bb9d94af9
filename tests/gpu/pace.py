"""What `accel status` says of a job on GPUs while it runs."""

from __future__ import annotations

import contextlib
import json
import subprocess
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

from gpu.machine import PATIENCE, Machine, expect

JOB = Path(__file__).with_name("paced_job.py")
TIMED_JOB = JOB.with_name("timed_job.py")
#: This many collectives take about 20 s, in which accel fills its window of samples. A verdict on
#: fewer samples needs a wider gap between the ranks, which these jobs reach only most of the time.
COLLECTIVES = 800


def statuses(
    machine: Machine, *arguments: object, program: Path = JOB, alone: bool = False
) -> Generator[Any, None, None]:
    """The status of the program, again and again, from its first collective on."""
    machine.require_gpus()
    accel = machine.build / "bin" / "accel"
    layout = ["--nproc_per_node", 1] if alone else machine.pair
    with machine.start(accel, "launch", *layout, program, *arguments) as job:
        while job.process.poll() is None and time.monotonic() < job.start + PATIENCE:
            time.sleep(0.1)
            command = [str(accel), "status", "--json", str(job.process.pid)]
            status = json.loads(subprocess.run(command, capture_output=True).stdout or "{}")
            if status.get("ranks") and all(rank["collectives"] for rank in status["ranks"]):
                yield status
        expect(False, "the job ended, or never got far enough", job.stderr())


def settled_status(machine: Machine, *arguments: object) -> Any:
    with contextlib.closing(statuses(machine, *arguments)) as series:
        return next(each for each in series if each["ranks"][0]["collectives"] > COLLECTIVES)


def straggler(function: str, step: float, late: float, machine: Machine) -> str:
    """Rank 1 spends `late` seconds of each step in that function of the job."""
    status = settled_status(machine, function, step, late)
    rank = status["ranks"][1]
    expect(status["stragglers"] == [1], "rank 1 is not named", json.dumps(status))
    expect(rank["late_at"].endswith(f" in {function}"), "its line is wrong", json.dumps(status))
    return ""


def even(machine: Machine) -> str:
    status = settled_status(machine, "wait_for_data", 0.1, 0)
    expect(status["stragglers"] == [], "a rank is named in an even job", json.dumps(status))
    return ""


def rising_counts(machine: Machine) -> str:
    """NCCL numbers its sends and receives apart from its collectives."""
    counts: list[int] = []
    with contextlib.closing(statuses(machine, "--ring", "wait_for_data", 0.1, 0)) as series:
        while not counts or counts[-1] < 200:
            counts.append(next(series)["ranks"][0]["collectives"])
    expect(counts == sorted(counts), "the count of collectives fell", str(counts))
    return ""


def time_shares(mode: str, category: str, share: float, says: str, machine: Machine) -> str:
    """Rank 0 of timed_job.py spends `share` of its time on `category`, and accel `says` why."""
    # Ranks that share a GPU would wait for each other's kernels.
    alone = not mode.startswith("slow")
    machine.require_gpus(1 if alone else 2)
    with contextlib.closing(statuses(machine, mode, program=TIMED_JOB, alone=alone)) as series:
        status = next(each for each in series if (each["step"] or 0) > 80)
    found = status["ranks"][0]["time_share"][category]
    expect(abs(found - share) < 0.08, f"{category} has {found:.0%}", json.dumps(status))
    expect(says in status["bottleneck"]["text"], "the bottleneck is wrong", json.dumps(status))
    return f"{mode} {found:.0%}"
