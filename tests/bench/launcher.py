"""What the launcher itself costs, on one machine."""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

from bench.harness import Bench, Command, Job, duration
from bench.results import Comparison, Finding, Result, amount

# How much a cost for each rank may rise, from noise and caches, and still count as constant.
LINEAR_SLACK = 1.25


def start(bench: Bench) -> Iterator[Result]:
    """Start and end 8 ranks that do nothing."""
    nothing = shutil.which("true")
    # accelerate starts several CPU ranks only through MPI. As GPU ranks they are started anyway.
    accelerate = [bench.python.with_name("accelerate"), "launch", "--multi_gpu"]
    commands: dict[str, Command] = {
        "accel": bench.launch(8, nothing),
        "torchrun": bench.torchrun(8, "--no_python", nothing),
        "accelerate": [*accelerate, "--num_processes", 8, "--no_python", nothing],
        **({"mpirun": bench.open_mpi.run(8, nothing)} if bench.open_mpi else {}),
        "spawn loop": [bench.probe, "spawn", 8, nothing],
    }
    contenders = {name: partial(duration, command) for name, command in commands.items()}
    samples = bench.interleave(5, contenders, {"accel": 15, "spawn loop": 15, "mpirun": 5})
    goals = {"torchrun": 100, "accelerate": 100, "mpirun": 4, "spawn loop": 1 / 3}
    yield Comparison("Start and end 8 no-op ranks", "s", samples, goals)


def launcher_processes(job: Job, ranks: int) -> list[psutil.Process]:
    """The job's processes other than its idle workers, once all of those have started."""
    workers = {record["pid"] for record in job.records(ranks)}
    front = psutil.Process(job.process.pid)
    return [p for p in [front, *front.children(recursive=True)] if p.pid not in workers]


def total(field: str, files: list[Path]) -> int:
    lines = (line for file in files for line in file.read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if field in line.split(":")[0])


def peak_memory(command: Command, ranks: int) -> float:
    with Job(command) as job:
        files = [Path(f"/proc/{p.pid}/status") for p in launcher_processes(job, ranks)]
        return 1024 * total("VmHWM", files)


def wake_ups(command: Command, ranks: int, seconds: float) -> int:
    with Job(command) as job:
        processes = launcher_processes(job, ranks)
        time.sleep(0.5)
        files = [file for p in processes for file in Path(f"/proc/{p.pid}/task").glob("*/status")]
        before = total("ctxt_switches", files)
        time.sleep(seconds)
        return total("ctxt_switches", files) - before


def memory(bench: Bench) -> Iterator[Result]:
    """The launcher's peak memory, and its wake-ups while the job is quiet."""
    commands = {
        "accel": bench.launch(8, bench.probe, "idle"),
        "torchrun": bench.torchrun(8, "--no_python", bench.probe, "idle"),
    }
    contenders = {name: partial(peak_memory, command, 8) for name, command in commands.items()}
    yield Comparison(
        "Launcher's peak memory", "B", bench.interleave(3, contenders), {"torchrun": 15}
    )
    own, peer = (wake_ups(command, 8, 3) for command in commands.values())
    yield Finding(
        "The launcher sleeps while its C++ ranks are quiet",
        f"{own} wake-ups in 3 s (torchrun: {peer})",
        own == 0,
    )


def scale(bench: Bench) -> Iterator[Result]:
    """Up to 1,024 ranks, from a limit of 1,024 descriptors."""
    few, many = 256, 1024

    def limited(ranks: int, *program: object) -> Command:
        return ["sh", "-c", 'ulimit -Sn 1024 && exec "$@"', "sh", *bench.launch(ranks, *program)]

    nothing = shutil.which("true")
    times = bench.interleave(
        5, {str(n): partial(duration, limited(n, nothing)) for n in (few, many)}
    )
    small, large = (statistics.median(samples) for samples in times.values())
    lean, fat = (peak_memory(limited(n, bench.probe, "idle"), n) for n in (few, many))
    yield Finding(
        "Time and memory grow linearly with the ranks",
        f"{few} ranks: {amount(small, 's')}, {amount(lean, 'B')}; "
        f"{many:,} ranks: {amount(large, 's')}, {amount(fat, 'B')}",
        max(large / small, fat / lean) <= LINEAR_SLACK * many / few,
    )
    with Job(limited(many, bench.probe, "idle")) as job:
        kept = sum(record["descriptor_limit"] == 1024 for record in job.records(many))
    yield Finding(
        "Ranks inherit the limit on open files unchanged",
        f"{kept:,} of {many:,} ranks",
        kept == many,
    )


def failure(bench: Bench) -> Iterator[Result]:
    """From the exit of one of 8 ranks to the launcher's own."""

    def delay(command: Command, code: int) -> float:
        with Job(command) as job:
            return job.wait(code) - float(job.records(1)[0]["time"])

    def program() -> Command:
        # Not a fixed time, which would always meet a polling launcher at the same phase.
        return [bench.probe, "fault", 3, 300 + time.monotonic_ns() % 100, "exit", 7]

    contenders = {
        "accel": lambda: delay(bench.launch(8, *program()), 7),
        "torchrun": lambda: delay(bench.torchrun(8, "--no_python", *program()), 1),
    }
    samples = bench.interleave(5, contenders, {"accel": 3})
    yield Comparison("A rank exits, until the job has ended", "s", samples, {"torchrun": 10})


def logs(bench: Bench) -> Iterator[Result]:
    """Lines of 212 bytes from 2 ranks, shown with a prefix."""
    lines = 250_000

    def throughput(command: Command) -> float:
        """Timed from the first byte that arrives to the last, which leaves start-up out."""
        with Job(command, stdout=subprocess.PIPE) as job:
            assert job.process.stdout
            arrivals, count = [], 0
            with job.process.stdout as pipe:
                while chunk := os.read(pipe.fileno(), 1 << 16):
                    arrivals.append(time.monotonic())
                    count += chunk.count(b"\n")
            job.wait()
            if count != 2 * lines:
                raise job.error(f"showed {count} of {2 * lines} lines")
        shutil.rmtree("logs", ignore_errors=True)
        return 212 * count / (arrivals[-1] - arrivals[0])

    tee, program = ["--tee", 3, "--log_dir", "logs"], [bench.probe, "lines", lines]
    commands = {
        "prefix": bench.launch(2, "--prefix", *program),
        "tee": bench.launch(2, *tee, *program),
        "torchrun": bench.torchrun(2, *tee, "--no_python", *program),
    }
    contenders = {name: partial(throughput, command) for name, command in commands.items()}
    samples = bench.interleave(5, contenders, {"prefix": 2, "tee": 2})
    # torchrun has no way to prefix lines without also keeping them in files.
    for work, own in (("Prefixed logs", "prefix"), ("Prefixed logs, also kept in files", "tee")):
        pair = {"accel": samples[own], "torchrun --tee": samples["torchrun"]}
        yield Comparison(work, "B/s", pair, {"torchrun --tee": 10})


def env(bench: Bench) -> Iterator[Result]:
    """The report for a bug tracker."""
    contenders = {
        "accel": partial(duration, [bench.accel, "env"]),
        "accelerate": partial(duration, [bench.python.with_name("accelerate"), "env"]),
    }
    samples = bench.interleave(3, contenders, {"accel": 5})
    yield Comparison("accel env", "s", samples, {"accelerate": 20})
