"""What `accel profile` records of a job on GPUs."""

from __future__ import annotations

import json
import tempfile
import time
from pathlib import Path

from gpu.machine import PATIENCE, Machine, expect

JOB = Path(__file__).with_name("profiled_job.py")


def check(mode: str, machine: Machine) -> str:
    """Profiles profiled_job.py twice, since a GPU's tracing is set up only the first time."""
    machine.require_gpus()
    with tempfile.TemporaryDirectory() as folder:
        stop, trace = Path(folder, "stop"), Path(folder, "trace.json")
        launch = [machine.build / "bin" / "accel", "launch", *machine.pair, "--checks", "off"]
        with machine.start(*launch, JOB, mode, stop) as job:
            while job.stdout().count("training") < 2:
                is_alive = job.process.poll() is None and time.monotonic() < job.start + PATIENCE
                expect(is_alive, "the job never began to train", job.stderr())
                time.sleep(0.1)
            for _ in range(2):
                flags = ["--seconds", 3, "--output", trace, "--force"]
                output = machine.accel("profile", job.process.pid, *flags)
                expect("profiled_job.py:" in output, "it printed no line of the job", output)
                _check_trace(trace, machine, output + job.stderr())
            stop.touch()
            expect(job.process.wait(PATIENCE) == 0, "the job failed afterwards", job.stderr())
    return "without kernels, which the stand-in cannot trace" if machine.is_standin else ""


def _check_trace(trace: Path, machine: Machine, output: str) -> None:
    events = json.loads(trace.read_text())["traceEvents"]
    tracks = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    wanted = {"cpu_op": "operators", **({} if machine.is_standin else {"kernel": "GPU "})}
    for category, track in wanted.items():
        found = [each for each in events if each.get("cat") == category]
        ranks = {each["pid"] for each in found if tracks[each["tid"]].startswith(track)}
        expect(len(ranks) == 2, f"a rank has no events of the category {category}", output)
