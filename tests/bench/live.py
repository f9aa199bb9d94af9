"""The live view: how fast it answers, what it costs a job, and whom it names."""

import contextlib
import json
import os
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench.harness import PATIENCE, Bench, Job, duration
from bench.observer import WORKER
from bench.results import Comparison, Finding, Result
from bench.training import ONE_THREAD

STEP_GOAL = 1.02
TRAINING = """
import sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
while True:
    if str(dist.get_rank()) == sys.argv[1]: time.sleep(0.05)
    model(torch.ones(64, 256)).sum().backward()
"""


def status_of(bench: Bench, job: Job) -> Any:
    command = [str(bench.accel), "status", "--json", str(job.process.pid)]
    return json.loads(subprocess.run(command, capture_output=True).stdout or "{}")


def await_collectives(bench: Bench, job: Job, count: int) -> None:
    while not any(
        (each["collectives"] or 0) >= count for each in status_of(bench, job).get("ranks", [])
    ):
        if job.process.poll() is not None or time.monotonic() > job.start + PATIENCE:
            raise job.error("never got to its collectives")
        time.sleep(0.2)


def status(bench: Bench) -> Iterator[Result]:
    """`accel status` for 1,024 ranks."""
    with Job(bench.launch(1024, bench.probe, "idle")) as job:
        job.records(1024)
        if len(status_of(bench, job)["ranks"]) != 1024:
            raise job.error("did not show all its ranks")
        contenders = {
            "accel": partial(duration, [bench.accel, "status", job.process.pid]),
            "accel env": partial(duration, [bench.accel, "env"]),
        }
        samples = bench.interleave(20, contenders)
    yield Comparison("accel status for 1,024 ranks", "s", samples, {"accel env": 1 / 20})


@contextlib.contextmanager
def open_top(bench: Bench, job: Job) -> Iterator[None]:
    screen, terminal = os.openpty()
    drawn = bytearray()

    def watch() -> None:
        with contextlib.suppress(OSError):
            while True:
                drawn.extend(os.read(screen, 1 << 16))

    reader = threading.Thread(target=watch)
    reader.start()
    with Job(
        [bench.accel, "top", job.process.pid], {"TERM": "xterm"}, stdin=terminal, stdout=terminal
    ) as top:
        os.close(terminal)
        yield
        top.wait()
        reader.join()
        os.close(screen)
        if b"collectives" not in drawn:
            raise top.error("did not show the job")


def top_step(bench: Bench) -> Iterator[Result]:
    """What an open `accel top` costs a DDP step of about 1 ms."""

    def mean_step(watched: bool) -> float:
        with Job(bench.launch(2, "--python", bench.python, WORKER, "step"), ONE_THREAD) as job:
            await_collectives(bench, job, 0)
            with open_top(bench, job) if watched else contextlib.nullcontext():
                job.wait()
            return float(job.records(1)[0]["seconds"])

    samples = bench.interleave(
        10, {"accel": partial(mean_step, True), "no top": partial(mean_step, False)}
    )
    yield Comparison(
        "Python training step, while accel top runs", "s", samples, {"no top": 1 / STEP_GOAL}
    )


def stragglers(bench: Bench) -> Iterator[Result]:
    """Whether a rank that is 50 ms late is named, and nobody in an even job."""
    Path("training.py").write_text(TRAINING)

    def named(ranks: int, late: int) -> Any:
        with Job(
            bench.launch(ranks, "--python", bench.python, "training.py", late), ONE_THREAD
        ) as job:
            await_collectives(bench, job, 10)
            time.sleep(6)
            return status_of(bench, job)

    runs, delays, calm = bench.repeats(20), [], 0
    for run in range(runs):
        ranks = 2 + run % 3
        found = named(ranks, run % ranks)
        if found["stragglers"] == [run % ranks]:
            delays.append(found["ranks"][run % ranks]["late_by"])
        calm += named(ranks, -1)["stragglers"] == []
    typical = f"; late by {1e3 * statistics.median(delays):.0f} ms" if delays else ""
    yield Finding(
        "A rank that is 50 ms late is named",
        f"{len(delays)} of {runs} jobs{typical}",
        len(delays) == runs,
    )
    yield Finding(
        "No straggler is named where there is none", f"{calm} of {runs} jobs", calm == runs
    )
