"""A job that keeps losing machines."""

import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench.harness import HERE, PATIENCE, Bench, Command, Job, reserved_port
from bench.results import Finding, Result
from bench.training import ONE_THREAD
from bench.verdicts import for_each, wait_until

INTERVAL = 15
WARM_UP = 8


def destroy(job: Job) -> None:
    if job.process.poll() is None:
        launcher = psutil.Process(job.process.pid)
        for_each([launcher, *launcher.children(recursive=True)], psutil.Process.kill)


def productive_share(launcher: Command, machines: int, kills: int) -> float:
    """The steps that were gained, at their usual length, as a share of the time."""
    with contextlib.ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "steps")
        place = f"127.0.0.1:{stack.enter_context(reserved_port())}"

        def start(hosts: bool) -> Job:
            meeting = ["--rdzv_endpoint", place, "--rdzv_conf", f"is_host={hosts}"]
            flags = ["--nnodes", 2, "--max_restarts", 100, "--rdzv_backend", "c10d", *meeting]
            command = [*launcher, *flags, "--local_addr", "127.0.0.1", HERE / "elastic_worker.py"]
            job = stack.enter_context(Job(command, ONE_THREAD, cwd=log.parent))
            stack.callback(destroy, job)
            return job

        def steps() -> list[list[float]]:
            return [list(map(float, line.split())) for line in log.read_text().splitlines()]

        host, others = start(hosts=True), [start(hosts=False)]
        wait_until(log.exists, PATIENCE)
        if not log.exists():
            raise host.error("never made a step")
        others += [start(hosts=False) for _ in range(machines - 2)]
        time.sleep(WARM_UP)
        calm, began = steps(), time.monotonic()
        for _ in range(kills):
            destroy(others.pop(0))
            others.append(start(hosts=False))
            time.sleep(INTERVAL)
        usual = statistics.median(b[1] - a[1] for a, b in itertools.pairwise(calm))
        return (steps()[-1][0] - calm[-1][0]) * usual / (time.monotonic() - began)


def elastic(bench: Bench) -> Iterator[Result]:
    """A job of two machines loses one every 15 s, which is replaced."""
    own = [bench.accel, "launch", "--cpu", "--nproc_per_node", 1, "--python", bench.python]
    kills = 1 if bench.quick else 4
    best = productive_share([*own, "--preload"], 3, kills)
    plain, peer = (productive_share(each, 2, kills) for each in (own, bench.torchrun(1)))
    yield Finding(
        "A job that loses a machine every 15 s stays 90% productive",
        f"{best:.0%} with --preload and a spare, {plain:.0%} without (torchrun: {peer:.0%})",
        best >= 0.9,
    )
