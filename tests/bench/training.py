"""From the launch to the first all-reduce, and from then on."""

import statistics
import subprocess
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from bench.harness import HERE, Bench, Command, Job, time_to_last_stamp
from bench.results import Comparison, Finding, Result, amount

PYTHON_WORKER = HERE / "worker.py"
# Every contender computes with one thread for each rank.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def first(bench: Bench) -> Iterator[Result]:
    """From the launch of 2 ranks until both have their first all-reduce."""
    commands = {
        "native": bench.launch(2, bench.worker, "first"),
        "python": bench.launch(2, "--python", bench.python, PYTHON_WORKER, "first"),
        "torchrun": bench.torchrun(2, PYTHON_WORKER, "first"),
    }
    contenders = {name: partial(time_to_last_stamp, [c], 2) for name, c in commands.items()}
    native, python, peer = bench.interleave(5, contenders, {"native": 10}).values()
    for workers, samples, goal in (("C++", native, 8), ("Python", python, 1.7)):
        work = f"First all-reduce of 2 {workers} ranks"
        yield Comparison(work, "s", {"accel": samples, "torchrun": peer}, {"torchrun": goal})
    # A client that dials the store too early sleeps for about half a second or more.
    yield Finding(
        "No launch is much slower than the median",
        f"slowest of {len(native)} C++ jobs: {amount(max(native), 's')}",
        max(native) < statistics.median(native) + 0.4,
    )


def timings(command: Command, backend: str, env: Mapping[str, str] = {}) -> list[float]:
    """The seconds that rank 0 reports for each size, if it ran as asked."""
    with Job(command, {**ONE_THREAD, **env}) as job:
        job.wait()
        (record,) = job.records(1)
        if record["backend"] != backend:
            raise job.error(f"ran on {record['backend']}, not on {backend}")
        return [float(seconds) for seconds in record["seconds"]]


def column(samples: dict[str, list[list[float]]], index: int) -> dict[str, list[float]]:
    return {name: [run[index] for run in runs] for name, runs in samples.items()}


def all_reduce(bench: Bench) -> Iterator[Result]:
    """The sum of float32 tensors on 2 ranks."""
    # Largest first: the smallest is over before the scheduler has given each rank a core.
    goals = {16 << 20: 4, 1 << 20: 10, 4 << 10: 50}
    command = bench.launch(2, bench.worker, "all-reduce", *goals)
    contenders = {
        "accel": partial(timings, command, "gloo+shm"),
        "Gloo": partial(timings, command, "gloo", {"ACCEL_SHM": "0"}),
    }
    if mpi := bench.open_mpi:
        program = mpi.compile(HERE / "mpi_worker.cpp")
        contenders["Open MPI"] = partial(timings, mpi.run(2, program, *goals), "mpi")
    samples = bench.interleave(9, contenders)
    for index, (size, goal) in reversed(list(enumerate(goals.items()))):
        work = f"C++ all-reduce of {amount(size, 'B')}"
        yield Comparison(work, "s", column(samples, index), {"Gloo": goal, "Open MPI": 1})


def compare_steps(bench: Bench, ranks: int, cpu: bool) -> Iterator[Result]:
    goals = {64: 4, 1024: 1.8}
    native = bench.launch(ranks, bench.worker, "step", *goals, cpu=cpu)
    python = bench.launch(ranks, "--python", bench.python, PYTHON_WORKER, "step", *goals, cpu=cpu)
    contenders = {
        "accel": partial(timings, native, "gloo+shm" if cpu else "nccl"),
        "Python DDP": partial(timings, python, "gloo" if cpu else "nccl"),
    }
    samples = bench.interleave(5, contenders)
    for index, (width, goal) in enumerate(goals.items()):
        work = f"C++ training step, width {width}" + ("" if cpu else f", {ranks} GPUs")
        yield Comparison(work, "s", column(samples, index), {"Python DDP": goal} if cpu else {})


def step(bench: Bench) -> Iterator[Result]:
    """One update of a 3-layer MLP on 2 ranks."""
    return compare_steps(bench, 2, cpu=True)


def count_gpus(python: str | Path) -> int:
    probe = [python, "-c", "import torch; print(torch.cuda.device_count())"]
    return int(subprocess.run(probe, capture_output=True).stdout or 0)


def gpu_step(bench: Bench) -> Iterator[Result]:
    """The same update over NCCL, on every GPU."""
    return compare_steps(bench, count_gpus(bench.python), cpu=False)
